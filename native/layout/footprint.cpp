#include "layout/footprint.h"

#include <algorithm>
#include <stdexcept>
#include <string>

namespace tensormap {
namespace {

std::string tuple_text(const int64_t* values, size_t count) {
  std::string text = "(";
  for (size_t i = 0; i < count; ++i) text.append(i ? ", " : "").append(std::to_string(values[i]));
  return text + (count == 1 ? ",)" : ")");
}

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

bool is_permutation(const std::vector<int64_t>& values) {
  std::vector<bool> seen(values.size());
  for (int64_t value : values) {
    if (static_cast<uint64_t>(value) >= seen.size() || seen[value]) return false;
    seen[value] = true;
  }
  return true;
}

// What is wrong with `step` as part of the history of `footprint`, or null.
const char* fault_of(const Step& step, const Footprint& footprint) {
  const auto& values = step.values;
  switch (step.kind) {
    case Step::Kind::view:
      return values.size() == 2 && 0 <= values[0] &&
                     values[0] <= static_cast<int64_t>(footprint.first) &&
                     static_cast<int64_t>(footprint.last) <= values[1]
                 ? nullptr
                 : " is not a pair of bounds that holds the view";
    case Step::Kind::reshape:
      return std::ranges::all_of(values, [](int64_t size) { return size >= 0; })
                 ? nullptr
                 : " has a negative size";
    case Step::Kind::transpose:
      return is_permutation(values) ? nullptr : " is not a permutation";
  }
  return " is of no known kind";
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

void Footprint::normalise(const Strided& view) {
  if (has_no_bytes(view)) return;
  std::array<int64_t, kMaxAxes> room;
  const int64_t* strides = strides_of(view, room);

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
  if (kept > 0) set_axes({sorted, kept});
}

void Footprint::set_extra_axes(std::span<const Axis> axes) {
  extra_ = std::make_shared<Extra>(Extra{{axes.begin(), axes.end()}, {}});
}

void Footprint::set_history(History history) {
  if (empty() || history.empty()) return;
  if (history.front().kind != Step::Kind::view) {
    throw std::invalid_argument("a history must start with a view step");
  }
  for (size_t i = 0; i < history.size(); ++i) {
    if (const char* fault = fault_of(history[i], *this)) {
      const auto& values = history[i].values;
      throw std::invalid_argument("history step " + std::to_string(i) + ", " +
                                  tuple_text(values.data(), values.size()) + "," + fault);
    }
  }
  extra_ = std::make_shared<Extra>(
      Extra{extra_ ? extra_->axes : std::vector<Axis>{}, std::move(history)});
}

bool Footprint::operator==(const Footprint& other) const {
  return first == other.first && run == other.run && storage == other.storage &&
         std::ranges::equal(axes(), other.axes());
}

}  // namespace tensormap
