// Vectors of the target's width, and the few operations that need its intrinsics. Everything that
// depends on the instruction set is here or in flags.h.
//
// All of simd/ has internal linkage and calls no inline function of the standard library, so that
// no code compiled for one target can be linked into another.
#pragma once

#include <cstdint>
#include <utility>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(TENSORMAP_NEON)
#include <arm_neon.h>
#endif

// With a sanitizer's checks in them, loops that are inlined whole take many minutes to compile.
#if defined(TENSORMAP_SANITIZED)
#define TM_INLINE inline
#define TM_ALWAYS
#else
#define TM_INLINE [[gnu::always_inline]] inline
#define TM_ALWAYS __attribute__((always_inline))  // for lambdas
#endif

namespace tensormap::kernels {
namespace {

#if defined(TENSORMAP_AVX512)
constexpr int kBytes = 64;
#elif defined(TENSORMAP_AVX2)
constexpr int kBytes = 32;
#else
constexpr int kBytes = 16;
#endif

template <class T, int bytes = kBytes>
using Vector [[gnu::vector_size(bytes)]] = T;

using Floats = Vector<float>;
using Doubles = Vector<double>;
using Ints = Vector<int32_t>;
using Words = Vector<uint32_t>;
using Longs = Vector<int64_t>;
using Halves = Vector<uint16_t, kBytes / 2>;  // as many lanes as Floats

// The lanes of one Floats.
struct DoublePair {
  Doubles first, second;
};

// Calls body<k>() for k from 0 to n - 1.
template <int n, class Body>
TM_INLINE void unrolled(Body body) {
  [&]<int... k>(std::integer_sequence<int, k...>)
      TM_ALWAYS { (body.template operator()<k>(), ...); }(std::make_integer_sequence<int, n>{});
}

template <class To, class From>
TM_INLINE To as(From from) {
  return __builtin_bit_cast(To, from);
}

template <class V>
TM_INLINE V load(const void* address) {
  V value;
  __builtin_memcpy(&value, address, sizeof value);
  return value;
}

template <class V>
TM_INLINE void store(void* address, V value) {
  __builtin_memcpy(address, &value, sizeof value);
}

template <class V>
TM_INLINE V magnitude(V v) {
  return as<V>(as<Ints>(v) & ~as<Ints>(-V{}));
}

// The address may lie outside the array, or any other.
TM_INLINE void prefetch(const char* base, int64_t offset) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + offset), 0,
                     2);
}

// Each target defines:
//   widen, narrow        Floats to and from doubles; narrow rounds to nearest
//   load_doubles         kBytes / 8 floats from memory, widened
//   multiply_add         a b + c in doubles, rounded once where the CPU can
//   extend, truncate     Halves to and from the low 16 bits of Words whose high bits are 0
//   from_half, to_half   float16, where the CPU converts it
#if defined(TENSORMAP_AVX512)

// The masked forms, because GCC 12 warns about its own headers' unmasked ones.
TM_INLINE DoublePair widen(Floats v) {
  return {_mm512_maskz_cvtps_pd(0xff, _mm512_maskz_extractf32x8_ps(0xff, v, 0)),
          _mm512_maskz_cvtps_pd(0xff, _mm512_maskz_extractf32x8_ps(0xff, v, 1))};
}
TM_INLINE Floats narrow(DoublePair v) {
  return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_maskz_cvtpd_ps(0xff, v.first)),
                            _mm512_maskz_cvtpd_ps(0xff, v.second), 1);
}
TM_INLINE Doubles load_doubles(const char* p) {
  return _mm512_maskz_cvtps_pd(0xff, load<__m256>(p));
}
TM_INLINE Doubles multiply_add(Doubles a, Doubles b, Doubles c) { return _mm512_fmadd_pd(a, b, c); }
TM_INLINE Words extend(Halves v) {
  return as<Words>(_mm512_maskz_cvtepu16_epi32(0xffff, as<__m256i>(v)));
}
TM_INLINE Halves truncate(Words v) { return __builtin_convertvector(v, Halves); }
TM_INLINE Floats from_half(Halves v) { return _mm512_maskz_cvtph_ps(0xffff, as<__m256i>(v)); }
TM_INLINE Halves to_half(Floats v) { return as<Halves>(_mm512_maskz_cvtps_ph(0xffff, v, 0)); }

#elif defined(TENSORMAP_AVX2)

TM_INLINE DoublePair widen(Floats v) {
  return {_mm256_cvtps_pd(_mm256_castps256_ps128(v)), _mm256_cvtps_pd(_mm256_extractf128_ps(v, 1))};
}
TM_INLINE Floats narrow(DoublePair v) {
  return _mm256_set_m128(_mm256_cvtpd_ps(v.second), _mm256_cvtpd_ps(v.first));
}
TM_INLINE Doubles load_doubles(const char* p) { return _mm256_cvtps_pd(load<__m128>(p)); }
TM_INLINE Doubles multiply_add(Doubles a, Doubles b, Doubles c) { return _mm256_fmadd_pd(a, b, c); }
TM_INLINE Words extend(Halves v) { return as<Words>(_mm256_cvtepu16_epi32(as<__m128i>(v))); }
TM_INLINE Halves truncate(Words v) {
  const auto all = as<__m256i>(v);
  return as<Halves>(
      _mm_packus_epi32(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1)));
}
TM_INLINE Floats from_half(Halves v) { return _mm256_cvtph_ps(as<__m128i>(v)); }
TM_INLINE Halves to_half(Floats v) { return as<Halves>(_mm256_cvtps_ph(v, 0)); }

#elif defined(TENSORMAP_NEON)

TM_INLINE DoublePair widen(Floats v) {
  return {vcvt_f64_f32(vget_low_f32(v)), vcvt_high_f64_f32(v)};
}
TM_INLINE Floats narrow(DoublePair v) { return vcvt_high_f32_f64(vcvt_f32_f64(v.first), v.second); }
TM_INLINE Doubles load_doubles(const char* p) { return vcvt_f64_f32(load<float32x2_t>(p)); }
TM_INLINE Doubles multiply_add(Doubles a, Doubles b, Doubles c) { return vfmaq_f64(c, a, b); }
TM_INLINE Words extend(Halves v) { return vmovl_u16(v); }
TM_INLINE Halves truncate(Words v) { return vmovn_u32(v); }
TM_INLINE Floats from_half(Halves v) { return vcvt_f32_f16(as<float16x4_t>(v)); }
TM_INLINE Halves to_half(Floats v) { return as<Halves>(vcvt_f16_f32(v)); }

#else

TM_INLINE DoublePair widen(Floats v) {
  return as<DoublePair>(__builtin_convertvector(v, Vector<double, 32>));
}
TM_INLINE Floats narrow(DoublePair v) {
  return __builtin_convertvector(as<Vector<double, 32> >(v), Floats);
}
TM_INLINE Doubles load_doubles(const char* p) {
  return __builtin_convertvector(load<Vector<float, 8> >(p), Doubles);
}
TM_INLINE Doubles multiply_add(Doubles a, Doubles b, Doubles c) { return a * b + c; }
TM_INLINE Words extend(Halves v) { return __builtin_convertvector(v, Words); }
TM_INLINE Halves truncate(Words v) { return __builtin_convertvector(v, Halves); }

TM_INLINE Floats from_half(Halves v) {
  const Words bits = extend(v);
  const Ints shifted = as<Ints>((bits & 0x7fff) << 13);
  // The exponents' biases differ by 112. Multiplying also normalises subnormals.
  const Ints magnitude = as<Ints>(as<Floats>(shifted) * 0x1p112f);
  const Ints special = (shifted >= 0x7c00 << 13) & 0x7f800000;
  return as<Floats>(as<Words>(magnitude | special) | (bits & 0x8000) << 16);
}

TM_INLINE Halves to_half(Floats v) {
  const Ints magnitude = as<Ints>(v) & 0x7fffffff;
  const Ints normal = (magnitude - (112 << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  // Floats next to 0.5 are spaced as float16 subnormals are, so this addition does the rounding.
  const Ints subnormal = as<Ints>(as<Floats>(magnitude) + 0.5f) - as<int32_t>(0.5f);
  const Ints special = 0x7c00 | ((magnitude > 0x7f800000) & 0x200);
  const Ints finite = magnitude < as<int32_t>(0x1p-14f) ? subnormal : normal;
  const Ints bits = magnitude < as<int32_t>(0x1p16f) ? finite : special;
  return truncate(as<Words>(bits) | (as<Words>(v) >> 16 & 0x8000));
}

#endif

// The sum of the lanes, by halves.
template <class V>
TM_INLINE double sum_of_lanes(V v) {
  if constexpr (sizeof v == 16) {
    return v[0] + v[1];
  } else {
    struct Split {
      Vector<double, sizeof(V) / 2> low, high;
    };
    return sum_of_lanes(as<Split>(v).low + as<Split>(v).high);
  }
}

// Stores past the cache, where the CPU can. Sixteen bytes at a time, because NumPy aligns no more.
template <class V>
TM_INLINE void stream(char* address, V value) {
#if defined(__x86_64__)
  if constexpr (sizeof value >= 16) {
    for (unsigned offset = 0; offset < sizeof value; offset += 16) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(address + offset),
                       load<__m128i>(reinterpret_cast<char*>(&value) + offset));
    }
    return;
  }
#endif
  store(address, value);
}

// Streamed stores are not ordered with others until this.
TM_INLINE void end_streaming() {
#if defined(__x86_64__)
  _mm_sfence();
#endif
}

}  // namespace
}  // namespace tensormap::kernels
