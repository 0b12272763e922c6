#include "bindings/fused/memory_order.h"

namespace tensormap::fused::python {
namespace {

AxisOrder plain_order(int ndim, bool fortran) {
  AxisOrder order{};
  for (int i = 0; i < ndim; ++i) order[i] = fortran ? ndim - 1 - i : i;
  return order;
}

bool is_contiguous(const Layout& layout, bool fortran) {
  const int ndim = layout.shape.ndim;
  int64_t stride = itemsize_of(layout.type);
  for (int i = 0; i < ndim; ++i) {
    const int axis = fortran ? i : ndim - 1 - i;
    if (layout.shape[axis] != 1 && layout.strides[axis] != stride) return false;
    stride *= layout.shape[axis];
  }
  return true;
}

}  // namespace

bool broadcast(Shape& shape, const Shape& other) {
  if (shape == other) return true;
  Shape wide = shape.ndim >= other.ndim ? shape : other;
  const Shape& narrow = shape.ndim >= other.ndim ? other : shape;
  for (int axis = 0; axis < narrow.ndim; ++axis) {
    int64_t& extent = wide.extents[axis + wide.ndim - narrow.ndim];
    if (extent == 1) extent = narrow[axis];
    if (narrow[axis] != 1 && narrow[axis] != extent) return false;
  }
  shape = wide;
  return true;
}

Extents strides_over(const Layout& layout, const Shape& shape) {
  Extents strides{};
  for (int axis = 0; axis < layout.shape.ndim; ++axis) {
    if (layout.shape[axis] == 1) continue;
    strides[axis + shape.ndim - layout.shape.ndim] = layout.strides[axis];
  }
  return strides;
}

// An insertion sort from C order. An axis moves inside another if every operand that has both
// says so, and past those that no operand compares it with.
AxisOrder iteration_order(const Shape& shape, std::span<const Layout> operands) {
  std::array<Extents, kMostInputs> strides;
  for (size_t i = 0; i < operands.size(); ++i) strides[i] = strides_over(operands[i], shape);
  AxisOrder order = plain_order(shape.ndim, false);
  for (int from = shape.ndim - 2; from >= 0; --from) {
    int to = from;
    for (int inner = from + 1; inner < shape.ndim; ++inner) {
      bool compared = false, moves = true;
      for (size_t i = 0; i < operands.size(); ++i) {
        const int64_t own = std::abs(strides[i][order[from]]);
        const int64_t other = std::abs(strides[i][order[inner]]);
        if (!own || !other) continue;
        compared = true;
        moves &= own < other;
      }
      if (!moves) break;
      if (compared) to = inner;
    }
    std::rotate(order.begin() + from, order.begin() + from + 1, order.begin() + to + 1);
  }
  return order;
}

Layout dense_layout(const Shape& shape, int type, const AxisOrder& order) {
  Layout layout{shape, {}, type};
  int64_t stride = itemsize_of(type);
  for (int i = shape.ndim - 1; i >= 0; --i) {
    layout.strides[order[i]] = stride;
    stride *= shape[order[i]];
  }
  return layout;
}

int cost_of_walk(const Layout& operand, const Layout& result) {
  constexpr int64_t kCacheLine = 64;
  const Shape& shape = result.shape;
  const Extents strides = strides_over(operand, shape);
  const AxisOrder order = order_of(result);
  int64_t run = 1, step = 0;
  for (int i = shape.ndim - 1; i >= 0; --i) {
    const int axis = order[i];
    if (shape[axis] == 1) continue;
    if (run == 1) step = strides[axis];
    if (strides[axis] != step * run) break;
    run *= shape[axis];
  }
  // An element that has no neighbour is loaded alone, and may take a cache line.
  const bool gaps =
      std::abs(step) > itemsize_of(operand.type) && operand.shape.size() == shape.size();
  return static_cast<int>(kCostOfRun / run + (gaps ? std::min(std::abs(step), kCacheLine) / 2 : 0));
}

Layout result_layout(const Shape& shape, int type, std::span<const Layout> operands, bool casts) {
  for (const bool fortran : {false, true}) {
    const auto simple = [&](const Layout& operand) {
      return operand.shape.ndim == 0 || (operand.shape == shape && is_contiguous(operand, fortran));
    };
    if (!casts && std::ranges::all_of(operands, simple)) {
      return dense_layout(shape, type, plain_order(shape.ndim, fortran));
    }
  }
  return dense_layout(shape, type, iteration_order(shape, operands));
}

Layout copy_layout(const Layout& source, int type, char order) {
  const int ndim = source.shape.ndim;
  if (order == 'A' || order == 'K') {
    if (is_contiguous(source, false)) {
      order = 'C';
    } else if (is_contiguous(source, true)) {
      order = 'F';
    }
  }
  AxisOrder axes = plain_order(ndim, order == 'F');
  if (order == 'K') {
    std::stable_sort(axes.begin(), axes.begin() + ndim, [&](int a, int b) {
      return std::abs(source.strides[a]) > std::abs(source.strides[b]);
    });
  }
  return dense_layout(source.shape, type, axes);
}

}  // namespace tensormap::fused::python
