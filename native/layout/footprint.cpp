#include "layout/footprint.h"

#include <algorithm>
#include <stdexcept>
#include <string>
#include <vector>

#include "layout/tuple_text.h"

namespace tensormap {
namespace {

template <class Error>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(const Strided& view, const char* cause) {
  std::string text = "a view of ";
  if (view.ndim == 0) {
    text += "size ";
  } else {
    text += "shape " + tuple_text(view.shape, view.ndim);
    if (view.strides) text += ", strides " + tuple_text(view.strides, view.ndim);
    text += " and item size ";
  }
  throw Error(text + std::to_string(view.itemsize) + " at offset " + std::to_string(view.offset) +
              " " + cause);
}

[[noreturn]] void refuse_overflow(const Strided& view) {
  refuse<std::overflow_error>(view, "overflows a signed 64-bit integer");
}

bool has_no_bytes(const Strided& view) {
  if (view.ndim > kMaxAxes) {
    throw std::invalid_argument("a view has " + std::to_string(view.ndim) + " axes; the limit is " +
                                std::to_string(kMaxAxes));
  }
  int64_t least = view.itemsize;
  for (size_t i = 0; i < view.ndim; ++i) least = std::min(least, view.shape[i]);
  if (least < 0) refuse<std::invalid_argument>(view, "has a negative size");
  return least == 0;
}

}  // namespace

const int64_t* strides_of(const Strided& view, std::array<int64_t, kMaxAxes>& room) {
  if (view.strides) return view.strides;
  int64_t stride = view.itemsize;
  for (size_t i = view.ndim; i-- > 0;) {
    room[i] = stride;
    if (i > 0 && __builtin_mul_overflow(stride, view.shape[i], &stride)) refuse_overflow(view);
  }
  return room.data();
}

void Footprint::normalise(const Strided& view, Room* room) {
  if (has_no_bytes(view)) return;
  std::array<int64_t, kMaxAxes> dense_strides;
  const int64_t* strides = strides_of(view, dense_strides);

  Axis sorted[kMaxAxes];
  size_t count = 0;
  int64_t low = view.offset, high;
  bool overflow = __builtin_add_overflow(low, view.itemsize - 1, &high);
  for (size_t i = view.ndim; i-- > 0;) {  // backwards, so that C order needs no sorting
    int64_t reach;
    overflow |= __builtin_mul_overflow(strides[i], view.shape[i] - 1, &reach);
    if (reach == 0) continue;
    Axis axis{static_cast<uint64_t>(strides[i]), static_cast<uint64_t>(reach)};
    if (reach < 0) {
      overflow |= __builtin_add_overflow(low, reach, &low);
      axis = {-axis.stride, -axis.reach};
    } else {
      overflow |= __builtin_add_overflow(high, reach, &high);
    }
    size_t at = count++;
    for (; at > 0 && sorted[at - 1].stride > axis.stride; --at) sorted[at] = sorted[at - 1];
    sorted[at] = axis;
  }
  if (overflow) refuse_overflow(view);
  if (low < 0) refuse<std::invalid_argument>(view, "starts before its storage");
  first = low;
  last = high;

  run = view.itemsize;
  size_t next = 0, kept = 0;
  for (; next < count && sorted[next].stride <= run; ++next) run += sorted[next].reach;
  run_is_item = next == 0;
  for (; next < count; ++next) {
    if (kept > 0 && sorted[kept - 1].absorbs(sorted[next])) {
      sorted[kept - 1].reach += sorted[next].reach;
    } else {
      sorted[kept++] = sorted[next];
    }
  }
  if (kept > 0) set_axes({sorted, kept}, room);
}

void Footprint::set_extra(Extra extra, Room* room) {
  if (room) {
    const auto move_in = [](auto values, auto& slots) {
      if (values.data() != slots.data()) std::ranges::copy(values, slots.begin());
      return std::span(slots).first(values.size());
    };
    room->axes = move_in(extra.axes, room->axis_slots);
    room->history = move_in(extra.history, room->step_slots);
    extra_ = {std::shared_ptr<void>(), room};  // points, but does not own
    return;
  }
  struct Owner : Extra {
    explicit Owner(Extra from)
        : own_axes(from.axes.begin(), from.axes.end()),
          own_steps(from.history.begin(), from.history.end()) {
      axes = own_axes;
      history = own_steps;
    }
    std::vector<Axis> own_axes;
    std::vector<Step> own_steps;
  };
  extra_ = std::make_shared<Owner>(extra);
}

bool Footprint::operator==(const Footprint& other) const {
  return first == other.first && run == other.run && storage == other.storage &&
         std::ranges::equal(axes(), other.axes());
}

}  // namespace tensormap
