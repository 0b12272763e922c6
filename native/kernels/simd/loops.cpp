// The table of inner loops for one instruction set; CMakeLists.txt compiles this once for each.
#include "kernels/loops.h"

#include "kernels/simd/copy.h"
#include "kernels/simd/groups.h"
#include "kernels/simd/terms.h"

namespace tensormap::kernels {
namespace {

template <class F, class Bits>
constexpr TypedLoops loops_for() {
  using enum Sink;
  return {
      {{run_block<F, store, store>, run_block<F, store, columns>, run_block<F, store, row>},
       {run_block<F, columns, store>, run_block<F, columns, columns>, run_block<F, columns, row>},
       {run_block<F, row, store>, run_block<F, row, columns>, nullptr}},
      {{run_groups<F, 2, columns>, run_groups<F, 2, row>},
       {run_groups<F, 3, columns>, run_groups<F, 3, row>},
       {run_groups<F, 4, columns>, run_groups<F, 4, row>}},
      round_sums<F>,
      copy_grid<Bits>};
}

}  // namespace

extern const Loops TENSORMAP_LOOPS;
constinit const Loops TENSORMAP_LOOPS = {
    {loops_for<Float16, uint16_t>(), loops_for<BFloat16, uint16_t>(),
     loops_for<Float32, uint32_t>(), loops_for<Float64, uint64_t>()}};

}  // namespace tensormap::kernels
