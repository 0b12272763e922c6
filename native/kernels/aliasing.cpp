#include "kernels/aliasing.h"

#include <algorithm>
#include <cstdlib>

#include "layout/overlap.h"

namespace tensormap::kernels {
namespace {

struct Bounds {
  uintptr_t first, end;
};

Bounds bounds_of(const Operand& operand, int item) {
  Bounds bounds{reinterpret_cast<uintptr_t>(operand.data), 0};
  bounds.end = bounds.first + item;
  for (int axis = 0; axis < operand.ndim; ++axis) {
    if (operand.shape[axis] == 0) return {0, 0};
    const uintptr_t reach = static_cast<uintptr_t>(operand.shape[axis] - 1) * operand.strides[axis];
    (operand.strides[axis] < 0 ? bounds.first : bounds.end) += reach;
  }
  return bounds;
}

Footprint footprint_of(const Operand& operand, int item) {
  return Footprint(Strided{Storage{}, reinterpret_cast<int64_t>(operand.data), item,
                           operand.extents().size(), operand.shape, operand.strides});
}

bool same_elements(const Operand& a, const Operand& b) {
  for (int back = 0; back < std::max(a.ndim, b.ndim); ++back) {
    if (a.extent(back) != b.extent(back) || a.stride(back) != b.stride(back)) return false;
  }
  return a.data == b.data;
}

}  // namespace

bool share_memory(const Operand& a, const Operand& b, int item) {
  // Separate arrays are the rule, and their bounds are cheaper than their footprints.
  const Bounds of_a = bounds_of(a, item), of_b = bounds_of(b, item);
  return of_a.first < of_b.end && of_b.first < of_a.end &&
         overlaps(footprint_of(a, item), footprint_of(b, item));
}

// Two elements that share a byte first differ on some axis. Shifting both, one can make their
// indices 0 on the axes before it, and the smaller index 0 on that axis.
bool overlaps_itself(const Operand& operand, int item) {
  if (operand.size() == 0) return false;
  int64_t shape[kMaxAxes];
  std::ranges::copy(operand.extents(), shape);
  for (int axis = 0; axis < operand.ndim; ++axis) {
    if (--shape[axis] == 0) continue;
    const int ndim = operand.ndim - axis;
    const int64_t* const strides = operand.strides + axis;
    const Operand first{operand.data, ndim - 1, shape + axis + 1, strides + 1};
    const Operand rest{operand.data + strides[0], ndim, shape + axis, strides};
    if (share_memory(first, rest, item)) return true;
  }
  return false;
}

void copy_operand(const Operand& to, const Operand& from, const TypedLoops& loops) {
  if (to.ndim <= 2) {
    return loops.copy({to.data, to.stride(1), to.stride(0)},
                      {from.data, from.stride(1), from.stride(0)}, to.extent(1), to.extent(0));
  }
  for (int64_t i = 0; i < to.shape[0]; ++i) {
    const auto slice = [i](const Operand& whole) {
      return Operand{whole.data + i * whole.strides[0], whole.ndim - 1, whole.shape + 1,
                     whole.strides + 1};
    };
    copy_operand(slice(to), slice(from), loops);
  }
}

Unaliased::Unaliased(const DivGrad& call, const TypedLoops& loops)
    : original_(call), loops_(loops), call_(call) {
  if (call.fresh_outputs) return;
  for (int output : {kDx1, kDx2}) {
    for (int input : {kDy, kX1, kX2}) {
      if (!call.touches(output) || !call.touches(input)) continue;
      const Operand &out = call_.operands[output], &in = call_.operands[input];
      if (share_memory(out, in, item_size(call.dtype)) && !same_elements(out, in)) {
        replace(out.size() < in.size() ? output : input);
      }
    }
  }
}

void Unaliased::replace(int role) {
  Operand& operand = call_.operands[role];
  Copy& copy = copies_[role];
  copy.strides = std::make_unique<int64_t[]>(operand.ndim);
  int64_t bytes = item_size(call_.dtype);
  for (int axis = operand.ndim - 1; axis >= 0; --axis) {
    if (operand.strides[axis] == 0) continue;
    copy.strides[axis] = bytes;
    bytes *= operand.shape[axis];
  }
  copy.data.reset(new char[bytes]);
  operand.data = copy.data.get();
  operand.strides = copy.strides.get();
  if (role < kDx1 || call_.accumulate) copy_operand(operand, original_.operands[role], loops_);
}

void Unaliased::write_back() const {
  for (int role : {kDx1, kDx2}) {
    if (copies_[role].data) copy_operand(original_.operands[role], call_.operands[role], loops_);
  }
}

}  // namespace tensormap::kernels
