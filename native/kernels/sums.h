// The sums of one gradient, from a tile's slots to the output.
#pragma once

#include <atomic>
#include <memory>

#include "kernels/tile.h"

namespace tensormap::kernels {

// A compensated sum whose exponent holds any float64 term.
struct WideSum {
  long double high = 0, low = 0;

  void add(long double term);
  long double total() const;
};

// Tiles run on any thread and in any order. Where several add to the same elements, each leaves its
// sums here, and the last to arrive adds them all, in the order of the tiles. Nothing is written to
// an output element before every term of it has been read.
class GradientSums {
 public:
  GradientSums(const Plan& plan, const DivGrad& call, const TypedLoops& loops, int gradient);

  // One thread's sums live in this many bytes, aligned for any type.
  size_t scratch_bytes() const;
  // Zeroed sums for the next tile.
  Sums start(char* scratch) const;
  void finish(Sums& sums, const Tile& tile);

 private:
  bool exchange(Sums& sums, const Tile& tile);
  void write(const Sums& sums, const Tile& tile) const;

  const Plan& plan_;
  const TypedLoops& loops_;
  const int gradient_;
  const int64_t slots_, padded_slots_, parts_;
  const bool compensated_, accumulate_;
  // By group, part and slot: float64 in the wide form, the other types in the plain one.
  std::unique_ptr<double[]> partials_;
  std::unique_ptr<long double[]> wide_partials_;
  std::unique_ptr<std::atomic<int64_t>[]> arrived_;  // by group
};

}  // namespace tensormap::kernels
