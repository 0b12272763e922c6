// The sums of one gradient, from a tile's slots to the output. Those of dx2 are divided by x2²
// here.
#pragma once

#include <atomic>
#include <memory>

#include "kernels/tile.h"

namespace tensormap::kernels {

// A compensated sum whose exponent holds any float64 term.
struct WideSum {
  Extended high = 0, low = 0;

  void add(Extended term);
  Extended total() const;
};

// `slots` sums live in this many bytes, aligned for any type.
size_t bytes_for_sums(int64_t slots, DType dtype);
Sums zeroed_sums(char* memory, int64_t slots, DType dtype);
// Adds each slot i of `from` to slot first + (i % period) * pitch of `into`.
void fold_sums(const Sums& from, Sums& into, int64_t first, int64_t pitch, int64_t period);

// Tiles run on any thread and in any order. Where several add to the same elements, each leaves its
// sums here, and the last to arrive adds them all, in the order of the tiles. Nothing is written to
// an output element before every term of it has been read.
class GradientSums {
 public:
  GradientSums(const LoopNest& nest, const DivGrad& call, const TypedLoops& loops, int gradient);

  void finish(Sums& sums, const Tile& tile);

 private:
  bool exchange(Sums& sums, const Tile& tile);
  void write(Sums& sums, const Tile& tile) const;

  const LoopNest& nest_;
  const TypedLoops& loops_;
  const int gradient_;
  const int64_t slots_, parts_;
  const bool compensated_, accumulate_;
  // By group, part and slot: float64 in the wide form, the other types in the plain one.
  std::unique_ptr<double[]> partials_;
  std::unique_ptr<Extended[]> wide_partials_;
  std::unique_ptr<std::atomic<int64_t>[]> arrived_;  // by group
};

}  // namespace tensormap::kernels
