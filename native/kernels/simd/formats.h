// The four element types: how each is stored, and what it is computed in.
//
//   Packed, Values   a vector as it is stored, and as it is computed; `decode` and `encode` convert
//   Wide             holds any term of a gradient without overflow or underflow
//   kSmallest, kLargest   the magnitudes between which a result in Values is trusted
#pragma once

#include <cfloat>

#include "kernels/extended.h"
#include "kernels/simd/vectors.h"

namespace tensormap::kernels {
namespace {

struct ComputedInFloat {
  using Value = float;
  using Values = Floats;
  using Mask = Ints;
  using Wide = double;
  static constexpr int kLanes = kBytes / 4;
  static constexpr bool kCompensated = false, kCanLeaveRange = true;
  static constexpr float kSmallest = FLT_MIN, kLargest = FLT_MAX;
};

// A float has more than twice the digits of these types, so a quotient that is rounded to float and
// then to 16 bits is still the correctly rounded one.
struct SixteenBits : ComputedInFloat {
  using Stored = uint16_t;
  using Packed = Halves;
};

struct Float16 : SixteenBits {
  static constexpr bool kCanLeaveRange = false;  // terms lie between 2^-80 and 2^80
  TM_INLINE static Floats decode(Halves v) { return from_half(v); }
  TM_INLINE static Halves encode(Floats v) { return to_half(v); }
};

struct BFloat16 : SixteenBits {
  TM_INLINE static Floats decode(Halves v) { return as<Floats>(extend(v) << 16); }
  TM_INLINE static Halves encode(Floats v) {
    const Words bits = as<Words>(v);
    const Words nearest_even = bits + 0x7fff + (bits >> 16 & 1);
    return truncate((v == v ? nearest_even : bits | 0x400000) >> 16);
  }
};

struct Float32 : ComputedInFloat {
  using Stored = float;
  using Packed = Floats;
  TM_INLINE static Floats decode(Floats v) { return v; }
  TM_INLINE static Floats encode(Floats v) { return v; }
};

struct Float64 {
  using Stored = double;
  using Packed = Doubles;
  using Value = double;
  using Values = Doubles;
  using Mask = Longs;
  using Wide = Extended;
  static constexpr int kLanes = kBytes / 8;
  static constexpr bool kCompensated = true, kCanLeaveRange = true;
  // The headroom lets a tile add up its terms without overflow.
  static constexpr double kSmallest = DBL_MIN, kLargest = 0x1p990;
  TM_INLINE static Doubles decode(Doubles v) { return v; }
  TM_INLINE static Doubles encode(Doubles v) { return v; }
};

template <class F>
TM_INLINE typename F::Values broadcast(const char* element) {
  return F::decode(load<typename F::Stored>(element) - typename F::Packed{});
}

// A vector of a type that is computed in float, as doubles.
template <class F>
TM_INLINE DoublePair load_wide(const char* address) {
  if constexpr (sizeof(typename F::Stored) == 4) {
    return {load_doubles(address), load_doubles(address + kBytes / 2)};
  } else {
    return widen(F::decode(load<typename F::Packed>(address)));
  }
}

// What an output holds after `values` are added to it: the bits of `out += gradient`.
template <class F>
TM_INLINE typename F::Packed added(typename F::Packed out, typename F::Values values) {
  return F::encode(F::decode(out) + F::decode(F::encode(values)));
}

}  // namespace
}  // namespace tensormap::kernels
