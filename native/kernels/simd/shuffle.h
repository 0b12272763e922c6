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

// Member k of each group of n adjacent lanes, from vectors 0 to `last` of `groups`.
template <int n, int k, int last = n - 1, class V>
TM_INLINE V members(const V* groups) {
  if constexpr (last == 0) {
    return groups[0];
  } else {
    return shuffle(members<n, k, last - 1>(groups), groups[last], [](int i) {
      const int vector = (i * n + k) / kLanesOf<V>, lane = (i * n + k) % kLanesOf<V>;
      return vector == last ? kLanesOf<V> + lane : last == 1 ? lane : i;
    });
  }
}

}  // namespace
}  // namespace tensormap::kernels
