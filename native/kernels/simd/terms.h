// The arithmetic of DivGrad, on one vector. u is eps / 2, the relative error of one rounding.
//
// Each gradient takes at most one division for each element, and uses nothing of the other:
//
//   dx1              q = dy / x2. If it is summed, q must be a normal number.
//   dx2, stored      -(dy x1) / (x2 x2). If both products are normal numbers, they move the
//   quotient
//                    by at most 2 ULP, and its own rounding by 0.5.
//   dx2, summed      All terms of a sum share their x2, so -dy x1 is summed, and totals.h divides.
//                    Below float64 the products are exact, and no check is needed.
//
// A lane in which a step overflowed or underflowed is redone in a type with a wider exponent. Lanes
// are judged one by one, so no result depends on its neighbours. Zero, infinite and NaN inputs give
// what -dy x1 / x2² gives, term by term.
//
// Sums are kept in double, or for float64 in a double and its error. Their own error is far below
// eps Σ|terms|, so what shows is u for each term, and up to 3 u for the steps after the sum.
#pragma once

#include "kernels/simd/flags.h"
#include "kernels/simd/sinks.h"

namespace tensormap::kernels {
namespace {

template <class F>
struct Inputs {
  typename F::Values dy, x1, x2;
};

template <class F>
using FlagsOf = Flags<typename F::Values>;

template <class F>
constexpr auto kAllLanes = static_cast<FlagsOf<F>>(~FlagsOf<F>{});

// Where x2 is 0, terms of dx2 of both signs must add up to NaN, which dividing their sum would
// miss. So they are made infinite before they are added.
template <class F>
TM_INLINE typename F::Values x1_for_sums(Inputs<F> in) {
  return in.x2 == 0 ? in.x1 * __builtin_inff() : in.x1;
}

// The live lanes whose term is not zero through an input. Zeros are common in gradients, and exact,
// so they must not count as underflow.
template <class F, int g>
TM_INLINE FlagsOf<F> nonzero_terms(Inputs<F> in, FlagsOf<F> live) {
  return g == 0 ? nonzero(in.dy, live) : nonzero(in.x1, nonzero(in.dy, live));
}

template <class F, Sink sink2>
constexpr bool kSumsFactors = sink2 != Sink::store && F::kCanLeaveRange && !F::kCompensated;

template <class F, int g, Sink sink>
constexpr bool kNeedsCheck =
    F::kCanLeaveRange && (g == 0 ? sink != Sink::store : sink == Sink::store || F::kCompensated);

// Gradient g's terms in the working type. It calls check(lowest, highest), with the magnitudes that
// must lie between kSmallest and kLargest if kNeedsCheck.
template <class F, int g, Sink sink>
TM_INLINE auto plain_terms(Inputs<F> in, auto check) {
  using Values = typename F::Values;
  if constexpr (g == 0) {
    const Values quotient = in.dy / in.x2;
    check(magnitude(quotient), magnitude(quotient));
    return quotient;
  } else if constexpr (sink == Sink::store) {
    const Values product = in.dy * in.x1, square = in.x2 * in.x2, quotient = product / square;
    check(least(magnitude(product), square), magnitude(quotient) + square);
    return -quotient;
  } else if constexpr (kSumsFactors<F, sink>) {
    return Factors<Floats>{in.dy, in.x1};
  } else {
    const Values product = in.dy * in.x1;
    check(magnitude(product), magnitude(product));
    return -product;
  }
}

// Replaces the terms in `lanes`: by their rounded values if they are stored, and else by 0, after
// adding them to their sums.
template <class F, int g>
[[gnu::noinline, gnu::cold]] typename F::Values redo_wider(typename F::Values dy_lanes,
                                                           typename F::Values x1_lanes,
                                                           typename F::Values x2_lanes,
                                                           typename F::Values terms,
                                                           FlagsOf<F> lanes, const Target& target,
                                                           Sink sink, int64_t row, int64_t column) {
  for (int lane = 0; lane < F::kLanes; ++lane) {
    if (!is_set(lanes, lane)) continue;
    const typename F::Wide dy = dy_lanes[lane], x1 = x1_lanes[lane], x2 = x2_lanes[lane];
    if (sink == Sink::store) {
      terms[lane] = static_cast<typename F::Value>(-(dy * x1) / (x2 * x2));
      continue;
    }
    const typename F::Wide term = g == 0 ? dy / x2 : -dy * x1;
    const int64_t slot =
        target.slot + row * target.slot_pitch + (sink == Sink::row ? 0 : column + lane);
    if constexpr (F::kCompensated) {
      add_outlier(*target.sums, slot, term);
    } else {
      target.sums->high[slot] += term;
    }
    terms[lane] = 0;
  }
  return terms;
}

template <class F, int g, Sink sink>
TM_INLINE auto terms_of(Inputs<F> in, FlagsOf<F> live, const Target& target, int64_t row,
                        int64_t column) {
  using Values = typename F::Values;
  if constexpr (g == 1 && sink != Sink::store) in.x1 = x1_for_sums(in);
  FlagsOf<F> suspect{};
  auto terms = plain_terms<F, g, sink>(in, [&](Values lowest, Values highest) TM_ALWAYS {
    suspect = below(lowest, Values{} + F::kSmallest, nonzero_terms<F, g>(in, live)) |
              above_or_nan(highest, Values{} + F::kLargest, live);
  });
  if constexpr (kNeedsCheck<F, g, sink>) {
    if (any(suspect)) [[unlikely]] {
      terms = redo_wider<F, g>(in.dy, in.x1, in.x2, terms, suspect, target, sink, row, column);
    }
  }
  return terms;
}

}  // namespace
}  // namespace tensormap::kernels
