// The shape and the memory order that NumPy gives a new array.
#pragma once

#include <span>

#include "bindings/fused/values.h"

namespace tensormap::fused::python {

using AxisOrder = std::array<int, kMostAxes>;  // from the outermost to the innermost

// Widens `shape` to take `other` too. False if they do not broadcast.
bool broadcast(Shape& shape, const Shape& other);
// The strides of `layout` over `shape`, zero where it is repeated or has the length 1.
Extents strides_over(const Layout& layout, const Shape& shape);

// The order in which NumPy's iterator takes the axes of these operands.
AxisOrder iteration_order(const Shape& shape, std::span<const Layout> operands);
inline AxisOrder order_of(const Layout& layout) {
  return iteration_order(layout.shape, {&layout, 1});
}
Layout dense_layout(const Shape& shape, int type, const AxisOrder& order);

// What it adds to the cost of each element (see Thresholds) to walk `operand` in the order of
// `result`: nothing if its elements are all adjacent. `result` must not be empty.
inline constexpr int kCostOfRun = 192;  // of starting on another row
int cost_of_walk(const Layout& operand, const Layout& result);

// Of the result of a ufunc. Without `casts`, NumPy may take a shortcut past the iterator.
Layout result_layout(const Shape& shape, int type, std::span<const Layout> operands, bool casts);
// Of a copy in the order 'C', 'F', 'A' or 'K'.
Layout copy_layout(const Layout& source, int type, char order);

}  // namespace tensormap::fused::python
