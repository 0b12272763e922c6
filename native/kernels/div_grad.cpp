#include "kernels/div_grad.h"

#include "kernels/aliasing.h"
#include "kernels/float_mode.h"
#include "kernels/instruction_sets.h"
#include "kernels/tile_runner.h"

namespace tensormap::kernels {
namespace {

void fill_with_zeros(const Operand& out, const TypedLoops& loops) {
  char zero[8] = {};
  const int64_t strides[kMaxAxes] = {};
  if (out.size() > 0) copy_operand(out, {zero, out.ndim, out.shape, strides}, loops);
}

}  // namespace

void div_grad(const DivGrad& call, Team& team, const Loops& all_loops) {
  const TypedLoops& loops = all_loops.by_dtype[static_cast<int>(call.dtype)];
  if (!call.needs[0] && !call.needs[1]) return;
  if (call.operands[kDy].size() == 0) {  // every sum is empty
    if (call.accumulate) return;
    for (int role : {kDx1, kDx2}) {
      if (call.touches(role)) fill_with_zeros(call.operands[role], loops);
    }
    return;
  }
  const Unaliased unaliased(call, loops);
  run_tiles(unaliased.call(), loops, team);
  unaliased.write_back();
}

void store_number(double value, DType dtype, char* element) {
  const double high[kMaxLanes] = {value}, low[kMaxLanes] = {};
  const DefaultFloatMode mode;
  instruction_set().loops->by_dtype[static_cast<int>(dtype)].round(
      {high, low, 1, {element, 0}, {}, false});
}

}  // namespace tensormap::kernels
