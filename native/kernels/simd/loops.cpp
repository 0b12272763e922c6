// The table of inner loops for one instruction set; CMakeLists.txt compiles this once for each.
#include "kernels/loops.h"

#include "kernels/simd/copy.h"
#include "kernels/simd/groups.h"
#include "kernels/simd/outer.h"
#include "kernels/simd/rows.h"
#include "kernels/simd/totals.h"

namespace tensormap::kernels {
namespace {

template <class F, class Bits>
constexpr TypedLoops loops_for() {
  using enum Sink;
  TypedLoops loops{
      {{run_block<F, store, store>, run_block<F, store, columns>, run_block<F, store, row>},
       {run_block<F, columns, store>, run_block<F, columns, columns>, run_outer<F, columns, row>},
       {run_block<F, row, store>, run_outer<F, row, columns>, nullptr}},
      {},
      round_totals<F>,
      copy_grid<Bits>};
  [&]<int... k>(std::integer_sequence<int, k...>) {
    ((loops.groups[0][k] = run_groups<F, 0, k + 2>), ...);
    ((loops.groups[1][k] = run_groups<F, 1, k + 2>), ...);
  }(std::make_integer_sequence<int, kLongestGroup - 1>{});
  return loops;
}

}  // namespace

extern const Loops TENSORMAP_LOOPS;
constinit const Loops TENSORMAP_LOOPS = {
    {loops_for<Float16, uint16_t>(), loops_for<BFloat16, uint16_t>(),
     loops_for<Float32, uint32_t>(), loops_for<Float64, uint64_t>()}};

}  // namespace tensormap::kernels
