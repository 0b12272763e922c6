#include "kernels/fused/view.h"

#include <cstring>

namespace tensormap::fused {
namespace {

constexpr int64_t kShortestCall = 64;   // bytes for which calling memcpy beats a loop
constexpr int64_t kLongestFill = 1024;  // the same, for bytes that have only just been stored

template <int64_t kSize>
[[gnu::always_inline]] inline void copy_items(char* __restrict to, int64_t to_stride,
                                              const char* __restrict from, int64_t from_stride,
                                              int64_t count) {
  if (to_stride == kSize && from_stride == kSize && count * kSize >= kShortestCall) {
    std::memcpy(to, from, count * kSize);
  } else if (to_stride == kSize && from_stride == 0) {
    // Doubling what is filled leaves the choice of vector width to the C library.
    int64_t filled = count * kSize <= kLongestFill ? count : kLongestFill / 2 / kSize;
    for (int64_t i = 0; i < filled; ++i) std::memcpy(to + i * kSize, from, kSize);
    for (int64_t more; filled < count; filled += more) {
      more = std::min({filled, count - filled, 4096 / kSize});
      std::memcpy(to + filled * kSize, to, more * kSize);
    }
  } else {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) {
      std::memcpy(to + i * to_stride, from + i * from_stride, kSize);
    }
  }
}

// Most masks have long runs, which are skipped or copied whole: `run(first, length)` gets those of
// true values. Elsewhere `each(index, chosen)` gets every element, and should not branch, since a
// random mask would defeat that.
template <class Run, class Each>
[[gnu::always_inline]] inline void walk_mask(const char* mask, int64_t count, Run run, Each each) {
  constexpr uint64_t kAllTrue = 0x0101'0101'0101'0101;
  const auto eight_at = [&](int64_t index) {
    uint64_t eight;
    std::memcpy(&eight, mask + index, 8);
    return eight;
  };
  int64_t i = 0;
  while (i + 8 <= count) {
    const int64_t first = i;
    const uint64_t eight = eight_at(first);
    i += 8;
    if (eight == kAllTrue) {
      while (i + 8 <= count && eight_at(i) == kAllTrue) i += 8;
      run(first, i - first);
    } else if (eight) {
#pragma GCC unroll 8
      for (int j = 0; j < 8; ++j) each(first + j, mask[first + j] != 0);
    }
  }
  for (; i < count; ++i) each(i, mask[i] != 0);
}

}  // namespace

Bounds bounds_of(const Operand& operand, const Shape& shape) {
  const auto start = reinterpret_cast<intptr_t>(operand.data);
  Bounds bounds{start, start + operand.itemsize};
  for (int axis = 0; axis < shape.ndim; ++axis) {
    const int64_t reach = (shape[axis] - 1) * operand.strides[axis];
    (reach < 0 ? bounds.low : bounds.high) += reach;
  }
  return bounds;
}

void copy_strided(char* to, int64_t to_stride, const char* from, int64_t from_stride,
                  int64_t itemsize, int64_t count) {
  with_itemsize(itemsize,
                [&](auto size) { copy_items<size()>(to, to_stride, from, from_stride, count); });
}

int64_t pack_where(char* to, const char* mask, const char* from, int64_t from_stride,
                   int64_t itemsize, int64_t count) {
  int64_t total = 0;
  with_itemsize(itemsize, [=, &total](auto size) {
    int64_t packed = 0;
    const auto run = [=, &packed](int64_t first, int64_t length) {
      copy_items<size()>(to + packed * size, size, from + first * from_stride, from_stride, length);
      packed += length;
    };
    walk_mask(mask, count, run, [=, &packed](int64_t i, bool chosen) {
      std::memcpy(to + packed * size, from + i * from_stride, size);
      packed += chosen;
    });
    total = packed;
  });
  return total;
}

View::View(const Operand& operand, const Shape& shape)
    : data_(operand.data), itemsize_(operand.itemsize) {
  int last = 0;
  shape_.extents[0] = 1;
  strides_[0] = itemsize_;
  for (int axis = 0; axis < shape.ndim; ++axis) {
    if (shape[axis] == 1) continue;
    if (shape_[last] > 1 && strides_[last] != operand.strides[axis] * shape[axis]) {
      shape_.extents[++last] = 1;
    }
    shape_.extents[last] *= shape[axis];
    strides_[last] = operand.strides[axis];
  }
  shape_.ndim = last + 1;
}

char* View::locate(int64_t element, Extents& index) const {
  char* address = data_;
  for (int axis = shape_.ndim - 1; axis > 0; --axis) {
    index[axis] = element % shape_[axis];
    element /= shape_[axis];
    address += index[axis] * strides_[axis];
  }
  index[0] = element;
  return address + element * strides_[0];
}

// Calls `function(address, done, length)` for each piece of a run.
template <class Function>
void View::for_each_run(int64_t begin, int64_t count, Function function) const {
  Extents index;
  char* address = locate(begin, index);
  const int last = shape_.ndim - 1;
  int64_t skipped = index[last];
  for (int64_t done = 0;;) {
    const int64_t length = std::min(count - done, run() - skipped);
    function(address, done, length);
    if ((done += length) == count) return;
    int64_t step = -skipped * stride();
    skipped = 0;
    int axis = last - 1;
    for (; ++index[axis] == shape_[axis]; --axis) {
      index[axis] = 0;
      step -= (shape_[axis] - 1) * strides_[axis];
    }
    address += step + strides_[axis];
  }
}

char* View::adjacent(int64_t begin, int64_t count) const {
  if (stride() != itemsize_ || count > run()) return nullptr;
  Extents index;
  char* const address = locate(begin, index);
  return index[shape_.ndim - 1] + count <= run() ? address : nullptr;
}

void View::gather(int64_t begin, int64_t count, char* to) const {
  with_itemsize(itemsize_, [&](auto size) {
    for_each_run(begin, count, [&](const char* from, int64_t done, int64_t length) {
      copy_items<size()>(to + done * size, size, from, stride(), length);
    });
  });
}

void View::scatter(int64_t begin, int64_t count, const char* from, int64_t from_stride) const {
  with_itemsize(itemsize_, [&](auto size) {
    for_each_run(begin, count, [&](char* to, int64_t done, int64_t length) {
      copy_items<size()>(to, stride(), from + done * from_stride, from_stride, length);
    });
  });
}

void View::scatter_where(int64_t begin, int64_t count, const char* mask, const char* from,
                         int64_t from_stride) const {
  with_itemsize(itemsize_, [&](auto size) {
    for_each_run(begin, count, [&](char* to, int64_t done, int64_t length) {
      char discarded[size()];  // the other elements are not touched
      const char* next = from;
      const int64_t to_step = stride(), from_step = from_stride;
      const auto run = [&](int64_t first, int64_t chosen) {
        copy_items<size()>(to + first * to_step, to_step, next, from_step, chosen);
        next += chosen * from_step;
      };
      walk_mask(mask + done, length, run, [&](int64_t i, bool chosen) {
        char* const places[] = {discarded, to + i * to_step};
        std::memcpy(places[chosen], next, size);
        next += chosen * from_step;
      });
      from = next;
    });
  });
}

}  // namespace tensormap::fused
