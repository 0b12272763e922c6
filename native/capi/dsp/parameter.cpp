#include "capi/dsp/parameter.h"

#include <algorithm>
#include <stdexcept>
#include <string>

#include "capi/guard.h"

namespace tensormap::capi {

using namespace kernels;

Shapes::Shapes(const Parameter& params, DType dtype)
    : ndim_(static_cast<int>(params.ndims)), item_(item_size(dtype)) {
  if (params.ndims < 0 || params.ndims > kMaxAxes) {
    throw std::invalid_argument("ndims is " + std::to_string(params.ndims) +
                                ", but must be from 0 to " + std::to_string(kMaxAxes));
  }
  read(kDy, params.out_shape, "out_shape", params.dy_size, "dy_size");
  read(kX1, params.x1_shape, "x1_shape", params.x1_size, "x1_size");
  read(kX2, params.x2_shape, "x2_shape", params.x2_size, "x2_size");
  if (ndim_ > 0) check_large_and_small(params);
}

Operand Shapes::operand(int role, void* data) const {
  const int like = role < kDx1 ? role : role - kDx1 + kX1;
  return {static_cast<char*>(data), ndim_, extents_[like], strides_[like]};
}

void Shapes::read(int role, const int* shape, const char* name, long long size,
                  const char* size_name) {
  if (!shape && ndim_ > 0) refuse_null(name);
  const std::span<int64_t> extents(extents_[role], ndim_);
  std::copy_n(shape, ndim_, extents.begin());
  const auto refuse = [&](const std::string& cause) {
    throw std::invalid_argument(name + (" " + format_shape(extents)) + " has " + cause);
  };
  int64_t bytes = item_;
  for (int axis = ndim_ - 1; axis >= 0; --axis) {
    strides_[role][axis] = bytes;
    if (extents[axis] < 0) refuse("a negative extent");
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(extents[axis], 1), &bytes)) {
      refuse("too many elements");
    }
  }
  if (const int64_t count = operand(role, nullptr).size(); count != size) {
    refuse(std::to_string(count) + " elements, but " + size_name + " is " + std::to_string(size));
  }
}

// The host has no use for these two, but a chip would go wrong on them.
void Shapes::check_large_and_small(const Parameter& params) const {
  const int* const large = &required(params.large_shape, "large_shape");
  const int* const small = &required(params.small_shape, "small_shape");
  const auto are = [&](int larger, int smaller) {
    return std::equal(large, large + ndim_, extents_[larger]) &&
           std::equal(small, small + ndim_, extents_[smaller]);
  };
  if (params.x1_size >= params.x2_size && are(kX1, kX2)) return;
  if (params.x2_size >= params.x1_size && are(kX2, kX1)) return;
  throw std::invalid_argument(
      "large_shape and small_shape must be x1_shape and x2_shape, the one with more elements "
      "first");
}

}  // namespace tensormap::capi
