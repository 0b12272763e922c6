// An array as a statement sees it: a sequence of elements, numbered in the statement's order.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <type_traits>

namespace tensormap::fused {

inline constexpr int kMostAxes = 8;
using Extents = std::array<int64_t, kMostAxes>;

struct Shape {
  int ndim = 0;
  Extents extents{};  // zero beyond `ndim`

  bool operator==(const Shape&) const = default;
  int64_t operator[](int axis) const { return extents[axis]; }
  int64_t size(int first, int last) const {
    int64_t product = 1;
    for (int axis = first; axis < last; ++axis) product *= extents[axis];
    return product;
  }
  int64_t size() const { return size(0, ndim); }
};

// The strides are in bytes, one for each axis of the statement, and zero where it is broadcast.
struct Operand {
  char* data = nullptr;
  int64_t itemsize = 0;
  Extents strides{};

  bool operator==(const Operand&) const = default;
};

// Addresses [low, high).
struct Bounds {
  intptr_t low = 0, high = 0;

  bool meets(const Bounds& other) const { return low < other.high && other.low < high; }
  void include(const Bounds& other) {
    low = std::min(low, other.low);
    high = std::max(high, other.high);
  }
};

// `shape` is not empty.
Bounds bounds_of(const Operand& operand, const Shape& shape);

// Calls `function` with the item size as a constant, so that its copies become moves.
template <class Function>
void with_itemsize(int64_t itemsize, Function function) {
  switch (itemsize) {
    case 1:
      return function(std::integral_constant<int64_t, 1>());
    case 2:
      return function(std::integral_constant<int64_t, 2>());
    case 4:
      return function(std::integral_constant<int64_t, 4>());
    case 8:
      return function(std::integral_constant<int64_t, 8>());
    case 16:
      return function(std::integral_constant<int64_t, 16>());
    default:
      return function(std::integral_constant<int64_t, 32>());
  }
}

void copy_strided(char* to, int64_t to_stride, const char* from, int64_t from_stride,
                  int64_t itemsize, int64_t count);
// Copies the elements whose `mask` is true next to each other, and gives their number.
int64_t pack_where(char* to, const char* mask, const char* from, int64_t from_stride,
                   int64_t itemsize, int64_t count);

// An operand with its axes merged wherever its own strides allow.
class View {
 public:
  View(const Operand& operand, const Shape& shape);

  // The length of a run: the elements that one stride walks through.
  int64_t run() const { return shape_[shape_.ndim - 1]; }
  int64_t stride() const { return strides_[shape_.ndim - 1]; }

  // Elements [begin, begin + count) where they lie, or null unless they are adjacent.
  char* adjacent(int64_t begin, int64_t count) const;
  void gather(int64_t begin, int64_t count, char* to) const;
  // A `from_stride` of zero repeats one value.
  void scatter(int64_t begin, int64_t count, const char* from, int64_t from_stride) const;
  // Stores successive values of `from` in the elements whose `mask` is true.
  void scatter_where(int64_t begin, int64_t count, const char* mask, const char* from,
                     int64_t from_stride) const;

 private:
  char* locate(int64_t element, Extents& index) const;
  template <class Function>
  void for_each_run(int64_t begin, int64_t count, Function function) const;

  char* data_;
  int64_t itemsize_;
  Shape shape_;
  Extents strides_{};
};

}  // namespace tensormap::fused
