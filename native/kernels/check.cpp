#include <algorithm>
#include <stdexcept>
#include <vector>

#include "kernels/aliasing.h"
#include "kernels/div_grad.h"

namespace tensormap::kernels {
namespace {

[[noreturn]] void refuse(const std::string& cause) {
  throw std::invalid_argument("div_grad: " + cause);
}

std::string shape_of(const Operand& operand) { return format_shape(operand.extents()); }

}  // namespace

void check_inputs(const DivGrad& call) {
  const Operand &dy = call.operands[kDy], &x1 = call.operands[kX1], &x2 = call.operands[kX2];
  const auto inputs = [&] { return "x1 " + shape_of(x1) + " and x2 " + shape_of(x2); };
  const int ndim = std::max(x1.ndim, x2.ndim);
  int64_t shape[kMaxAxes];
  for (int back = 0; back < ndim; ++back) {
    const int64_t a = x1.extent(back), b = x2.extent(back);
    if (a != b && a != 1 && b != 1) refuse(inputs() + " do not broadcast");
    shape[ndim - 1 - back] = a == 1 ? b : a;
  }
  if (const std::span<const int64_t> both(shape, ndim); !std::ranges::equal(dy.extents(), both)) {
    refuse("dy has shape " + shape_of(dy) + ", but " + inputs() + " broadcast to " +
           format_shape(both));
  }
}

void check_outputs(const DivGrad& call) {
  const int item = item_size(call.dtype);
  for (int g : {0, 1}) {
    if (!call.needs[g]) continue;
    const Operand &out = call.operands[kDx1 + g], &in = call.operands[kX1 + g];
    const auto name = [g] { return "output " + std::string(kRoleNames[kDx1 + g]); };
    if (!std::ranges::equal(out.extents(), in.extents())) {
      refuse(name() + " has shape " + shape_of(out) + ", but " + kRoleNames[kX1 + g] +
             " has shape " + shape_of(in));
    }
    if (overlaps_itself(out, item)) {
      refuse(name() + " overlaps itself: it has shape " + shape_of(out) + " and strides " +
             format_shape({out.strides, out.extents().size()}));
    }
  }
  if (call.needs[0] && call.needs[1] &&
      share_memory(call.operands[kDx1], call.operands[kDx2], item)) {
    refuse("the outputs dx1 and dx2 overlap each other");
  }
}

}  // namespace tensormap::kernels
