// The integer problem behind exact overlap: are there x[i] >= 0 with
//
//   target - slack  <=  sum of stride[i] * x[i]  <=  target,      stride[i] * x[i] <= reach[i] ?
//
// It contains subset sum, so it is NP-hard, and the solver has a budget. Views of real arrays are
// easy cases:
//
//  - A term whose stride is at most slack + 1 only widens the slack, and a term that continues a
//    smaller one without a gap only lengthens it. Most problems end with one or two terms.
//  - One term is a division. Two terms ask when a * x mod b first falls in a range, which a
//    variant of Euclid's algorithm answers in O(log b) steps.
//  - More terms are cut into an upper and a lower part. The upper part's sum is a multiple of its
//    gcd, and lies within the lower part's reach of the target. Each such value leaves two
//    independent, smaller problems. The cut with the fewest values is taken: usually just under
//    the largest stride, but under both of a pair such as 3 * pitch and 7 * pitch.
//
// Overflow: the caller keeps slack + sum of reach below 2^64, and no sum here exceeds that.
// Products modulo b are taken in 128 bits.
#pragma once

#include <cstdint>
#include <span>

#include "layout/footprint.h"

namespace tensormap {

enum class Verdict : uint8_t { disjoint, overlap, unknown };

struct BoundedSum {
  std::span<const Axis> terms;  // by ascending stride; at most 2 * kMaxAxes
  uint64_t target;
  uint64_t slack;
};

// `overlap` if there is a solution. Takes what it spends from `budget`; a unit is about one
// division. If `x` is not null, a solution is written there, a value for each term.
Verdict solve(const BoundedSum& problem, uint64_t& budget, uint64_t* x = nullptr);

}  // namespace tensormap
