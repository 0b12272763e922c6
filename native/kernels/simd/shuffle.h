// Permutations of lanes that are known at compile time. The compiler picks the instructions.
#pragma once

#include <utility>

#include "kernels/simd/vectors.h"

namespace tensormap::kernels {
namespace {

template <class V>
constexpr int kLanesOf = sizeof(V) / sizeof(V{}[0]);

template <class Pick, class V, int... lane>
TM_INLINE V shuffle(V a, V b, std::integer_sequence<int, lane...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, Pick{}(lane)...);
#else
  constexpr decltype(a == b) kPicks{Pick{}(lane)...};
  return __builtin_shuffle(a, b, kPicks);
#endif
}

// Lane i of the result is lane pick(i) of `a` followed by `b`. `pick` captures nothing.
template <class V, class Pick>
TM_INLINE V shuffle(V a, V b, Pick) {
  return shuffle<Pick>(a, b, std::make_integer_sequence<int, kLanesOf<V>>{});
}

// Lanes of `a` and `b` in turn, starting from lane `first` of each.
template <int first, class V>
TM_INLINE V zip(V a, V b) {
  return shuffle(a, b, [](int i) { return first + i / 2 + i % 2 * kLanesOf<V>; });
}

// Vector k of the n that repeat each lane of `v` n times.
template <int n, int k, class V>
TM_INLINE V spread(V v) {
  return shuffle(v, v, [](int i) { return (k * kLanesOf<V> + i) / n; });
}

// The sums of adjacent lanes, those of `a` and then those of `b`.
template <class V>
TM_INLINE V sum_of_pairs(V a, V b) {
  // First within each 16 bytes, where a shuffle of two vectors is one instruction on any CPU.
  constexpr int kCount = kLanesOf<V>, kPart = 16 / sizeof a[0], kHalf = kPart / 2;
  struct Lane {
    static constexpr int of(int i) {
      return i / kPart * kPart + i % kHalf * 2 + i / kHalf % 2 * kCount;
    }
  };
  const V sums = shuffle(a, b, [](int i) { return Lane::of(i); }) +
                 shuffle(a, b, [](int i) { return Lane::of(i) + 1; });
  return shuffle(sums, sums, [](int i) {
    return i % (kCount / 2) / kHalf * kPart + i / (kCount / 2) * kHalf + i % kHalf;
  });
}

// Member k of each group of n adjacent lanes, from the n vectors of `groups`. n is odd, and so
// prime to the number of lanes. Each lane then has a member in just one vector, and blends collect
// them.
template <int n, int k, class V>
TM_INLINE V members(const V* groups) {
  V all = groups[0];
  unrolled<n - 1>([&]<int j>() TM_ALWAYS {
    all = shuffle(all, groups[j + 1],
                  [](int i) { return ((j + 1) * kLanesOf<V> + i) % n == k ? kLanesOf<V> + i : i; });
  });
  return shuffle(all, all, [](int i) { return (n * i + k) % kLanesOf<V>; });
}

}  // namespace
}  // namespace tensormap::kernels
