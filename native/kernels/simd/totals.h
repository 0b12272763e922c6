// From finished sums to the elements of a gradient.
#pragma once

#include "kernels/simd/sinks.h"

namespace tensormap::kernels {
namespace {

// Rounds to odd at a float's precision, so that rounding on to 16 bits is like rounding once.
TM_INLINE Doubles sticky(Doubles v) {
  constexpr int64_t kDropped = (1 << (DBL_MANT_DIG - FLT_MANT_DIG)) - 1;
  const Longs bits = as<Longs>(v);
  return as<Doubles>((bits | ((bits & kDropped) + kDropped)) & ~kDropped);
}

// The sums from `slot` on, over x2² if they are those of dx2.
template <class F>
TM_INLINE typename F::Values finished(const Totals& totals, int64_t slot, typename F::Values x2) {
  const bool divides = totals.x2.data;
  if constexpr (F::kCompensated) {
    // Unlike a sum, this keeps the sign of a zero.
    const auto sums = load<Doubles>(totals.high + slot) - (0.0 - load<Doubles>(totals.low + slot));
    // The first quotient lies between the sum and the result, so it is in range if they are.
    return divides ? sums / x2 / x2 : sums;
  } else {
    DoublePair sums{load<Doubles>(totals.high + slot),
                    load<Doubles>(totals.high + slot + F::kLanes / 2)};
    if (divides) {
      if constexpr (!F::kCanLeaveRange) return narrow(sums) / (x2 * x2);
      const DoublePair wide = widen(x2);
      sums = {sums.first / (wide.first * wide.first), sums.second / (wide.second * wide.second)};
    }
    if constexpr (sizeof(typename F::Stored) == 2) sums = {sticky(sums.first), sticky(sums.second)};
    return narrow(sums);
  }
}

template <class F>
void round_totals(const Totals& given) {
  using Packed = typename F::Packed;
  using Stored = typename F::Stored;
  const Totals totals = given;  // a copy, which no store can change
  const auto next = [&](int64_t slot, auto read) __attribute__((always_inline)) {
    const auto x2 = F::decode(totals.x2.data ? read(totals.x2) : Packed{});
    const auto values = finished<F>(totals, slot, x2);
    return totals.accumulate ? added<F>(read(totals.out), values) : F::encode(values);
  };
  const Run out = totals.out;
  const bool dense =
      out.stride == sizeof(Stored) && (!totals.x2.data || totals.x2.stride == sizeof(Stored));
  int64_t slot = 0;
  for (; dense && slot + F::kLanes <= totals.count; slot += F::kLanes) {
    const auto read = [&](Run run) { return load<Packed>(run.data + slot * sizeof(Stored)); };
    store(out.data + slot * sizeof(Stored), next(slot, read));
  }
  for (; slot < totals.count; slot += F::kLanes) {
    const int64_t lanes = totals.count - slot < F::kLanes ? totals.count - slot : F::kLanes;
    const Packed values = next(slot, [&](Run run) {
      Packed some{};
      for (int lane = 0; lane < lanes; ++lane) {
        some[lane] = load<Stored>(run.data + (slot + lane) * run.stride);
      }
      return some;
    });
    for (int lane = 0; lane < lanes; ++lane) {
      store<Stored>(out.data + (slot + lane) * out.stride, values[lane]);
    }
  }
}

}  // namespace
}  // namespace tensormap::kernels
