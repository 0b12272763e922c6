// Comparisons of vectors. They give Flags, a bit or a whole lane each, on which | works.
//
//   below, above_or_nan, nonzero   false in the lanes that are not `among` those asked about
//   flags_of(mask)                 from a vector whose lanes are 0 or -1
//   nan_in(flags, v)               v, with NaN in the lanes that are flagged
#pragma once

#include "kernels/simd/vectors.h"

namespace tensormap::kernels {
namespace {

#if defined(TENSORMAP_AVX512)

// From operators on vectors, GCC would turn each mask register into a vector and back.
template <class V>
using Flags = __mmask16;

template <int relation, class V>
TM_INLINE __mmask16 compare(V a, V b, __mmask16 among) {
  if constexpr (sizeof a[0] == 4) {
    return _mm512_mask_cmp_ps_mask(among, a, b, relation);
  } else {
    return _mm512_mask_cmp_pd_mask(among, a, b, relation);
  }
}
template <class V>
TM_INLINE __mmask16 below(V a, V b, __mmask16 among) {
  return compare<_CMP_LT_OQ>(a, b, among);
}
template <class V>
TM_INLINE __mmask16 above_or_nan(V a, V b, __mmask16 among) {
  return compare<_CMP_NLE_UQ>(a, b, among);
}
template <class V>
TM_INLINE __mmask16 nonzero(V a, __mmask16 among) {
  return compare<_CMP_NEQ_UQ>(a, V{}, among);
}
TM_INLINE __mmask16 flags_of(Ints mask) { return _mm512_movepi32_mask(as<__m512i>(mask)); }
TM_INLINE __mmask16 flags_of(Longs mask) { return _mm512_movepi64_mask(as<__m512i>(mask)); }
TM_INLINE bool is_set(__mmask16 flags, int lane) { return flags >> lane & 1; }
TM_INLINE bool any(__mmask16 flags) { return flags != 0; }
TM_INLINE Floats nan_in(__mmask16 flags, Floats v) {
  return _mm512_mask_mov_ps(v, flags, as<Floats>(~Ints{}));
}
TM_INLINE Doubles nan_in(__mmask16 flags, Doubles v) {
  return _mm512_mask_mov_pd(v, flags, as<Doubles>(~Ints{}));
}

#else

template <class V>
using Flags = decltype(V{} < V{});

template <class V>
TM_INLINE Flags<V> below(V a, V b, Flags<V> among) {
  return (a < b) & among;
}
template <class V>
TM_INLINE Flags<V> above_or_nan(V a, V b, Flags<V> among) {
#if defined(TENSORMAP_AVX2)  // GCC would negate with a blend
  if constexpr (sizeof a[0] == 4) return as<Ints>(_mm256_cmp_ps(a, b, _CMP_NLE_UQ)) & among;
#endif
  return ~(a <= b) & among;
}
template <class V>
TM_INLINE Flags<V> nonzero(V a, Flags<V> among) {
  return (a != 0) & among;
}
template <class Mask>
TM_INLINE Mask flags_of(Mask mask) {
  return mask;
}
template <class Mask>
TM_INLINE bool is_set(Mask flags, int lane) {
  return flags[lane] != 0;
}
template <class Mask>
TM_INLINE bool any(Mask flags) {
#if defined(TENSORMAP_AVX2)
  return _mm256_movemask_ps(as<__m256>(flags)) != 0;
#elif defined(TENSORMAP_NEON)
  return vmaxvq_u32(as<uint32x4_t>(flags)) != 0;
#else
  return (as<Longs>(flags)[0] | as<Longs>(flags)[1]) != 0;
#endif
}
template <class V>
TM_INLINE V nan_in(Flags<V> flags, V v) {
  return as<V>(flags | as<Flags<V> >(v));
}

#endif

// If one is NaN, either.
template <class V>
TM_INLINE V least(V a, V b) {
  return a < b ? a : b;
}

}  // namespace
}  // namespace tensormap::kernels
