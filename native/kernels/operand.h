// A strided array as the kernels see it.
#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace tensormap::kernels {

inline constexpr int kMaxAxes = 64;

enum class DType { float16, bfloat16, float32, float64 };

inline int item_size(DType dtype) {
  return dtype == DType::float64 ? 8 : dtype == DType::float32 ? 4 : 2;
}

// Borrows its memory, shape and strides. Strides are in bytes; any sign and alignment will do.
struct Operand {
  char* data;
  int ndim;
  const int64_t* shape;
  const int64_t* strides;

  std::span<const int64_t> extents() const { return {shape, static_cast<size_t>(ndim)}; }

  // Broadcasting lines shapes up from the right, so these count axes from the last one. An axis
  // that is missing or has one element has extent 1 and stride 0.
  int64_t extent(int back) const { return back < ndim ? shape[ndim - 1 - back] : 1; }
  int64_t stride(int back) const { return extent(back) == 1 ? 0 : strides[ndim - 1 - back]; }

  int64_t size() const {
    int64_t product = 1;
    for (int64_t count : extents()) product *= count;
    return product;
  }

  // C-contiguous, with elements of `item` bytes.
  bool is_dense(int item) const {
    uint64_t step = item;
    for (int axis = ndim - 1; axis >= 0; step *= shape[axis--]) {
      if (shape[axis] != 1 && static_cast<uint64_t>(strides[axis]) != step) return false;
    }
    return true;
  }
};

// As Python prints a tuple: "(4, 3)", "(4,)" or "()".
std::string format_shape(std::span<const int64_t> shape);

}  // namespace tensormap::kernels
