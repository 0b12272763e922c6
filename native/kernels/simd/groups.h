// Blocks of n = 2 to 4 rows that lie interleaved in memory, as an (N, 3) array's columns do.
//
// The large arrays are read and written as they lie, n vectors at a time, and the small input is
// spread to match. Only the plain case is here. The loop stops at a ragged end or at a term that
// needs a wider type, and the staged path takes over.
#pragma once

#include "kernels/simd/shuffle.h"
#include "kernels/simd/terms.h"

namespace tensormap::kernels {
namespace {

// The small input, as n vectors, and the sums of its gradient.
template <class F, int n, Sink>
class Grouped;

// One element for each group: (N, 1).
template <class F, int n>
class Grouped<F, n, Sink::columns> {
 public:
  using Values = typename F::Values;

  TM_INLINE Grouped(Rows input, const Target& target)
      : input_(input, 0, kAhead), sink_(target, 0), out_(target.rows.data) {}

  TM_INLINE void get(int64_t column, Values* values) const {
    spread_all(input_.at(column), values, std::make_integer_sequence<int, n>{});
  }

  TM_INLINE void put(int64_t column, const Values* terms) {
    prefetch(out_, column * Edge<F>::kItem);  // the sums go there as soon as the tile ends
    put_all(column, terms, std::make_integer_sequence<int, n>{});
  }

  TM_INLINE void finish() {}

 private:
  template <int... k>
  TM_INLINE static void spread_all(Values v, Values* values, std::integer_sequence<int, k...>) {
    ((values[k] = spread<n, k>(v)), ...);
  }

  template <int... k>
  TM_INLINE void put_all(int64_t column, const Values* terms, std::integer_sequence<int, k...>) {
    sink_.put(column, members<n, k>(terms)...);
  }

  const RowSource<F, false> input_;
  RowSink<F, Sink::columns> sink_;
  const char* out_;
};

// One element for each place in a group: (n,).
template <class F, int n>
class Grouped<F, n, Sink::row> {
 public:
  using Values = typename F::Values;

  TM_INLINE Grouped(Rows input, const Target& target) : target_(target) {
    repeat_group(input, values_);
  }

  TM_INLINE void get(int64_t, Values* values) const {
    for (int k = 0; k < n; ++k) values[k] = values_[k];
  }

  TM_INLINE void put(int64_t, const Values* terms) {
    for (int k = 0; k < n; ++k) add_terms<F>(sums_[k], terms[k]);
  }

  TM_INLINE void finish() {
    DoublePair sums[n];
    for (int k = 0; k < n; ++k) sums[k] = sums_[k];
    add_to_slots(sums, target_);
  }

 private:
  [[gnu::noinline]] static void repeat_group(Rows input, Values* values) {
#pragma GCC unroll 1
    for (int i = 0; i < n * F::kLanes; ++i) {
      values[i / F::kLanes][i % F::kLanes] = broadcast<F>(input.data + i % n * input.pitch)[0];
    }
  }

  [[gnu::noinline]] static void add_to_slots(const DoublePair* sums, const Target& target) {
#pragma GCC unroll 1
    for (int i = 0; i < n * F::kLanes; ++i) {
      const int64_t slot = target.slot + i % n * target.slot_pitch;
      const auto* const lane =
          reinterpret_cast<const char*>(sums + i / F::kLanes) + i % F::kLanes * sizeof(double);
      if constexpr (F::kCompensated) {
        add_compensated(target.sums->high[slot], target.sums->low[slot], load<double>(lane));
        target.sums->low[slot] += load<double>(lane + sizeof(Doubles));
      } else {
        target.sums->high[slot] += load<double>(lane);
      }
    }
  }

  const Target& target_;
  Values values_[n] = {};
  DoublePair sums_[n] = {};
};

// `sink` is that of the summed gradient, which is dx1 if `sums_dx1`. Returns the columns done.
template <class F, int n, Sink sink>
int64_t run_groups(const Block& block, bool sums_dx1) {
  using Values = typename F::Values;
  const RowSource<F, false> dy(block.dy, 0, kAhead),
      large(sums_dx1 ? block.x2 : block.x1, 0, kAhead);
  const Target& stored = sums_dx1 ? block.dx2 : block.dx1;
  RowSink<F, Sink::store> out(stored, 0);
  Grouped<F, n, sink> small(sums_dx1 ? block.x1 : block.x2, sums_dx1 ? block.dx1 : block.dx2);
  const int64_t whole = block.columns - block.columns % F::kLanes;
  int64_t column = 0;
  for (; column < whole; column += F::kLanes) {
    Values repeated[n], to_store[n], to_sum[n];
    FlagsOf<F> suspect{};
    small.get(column, repeated);
#pragma GCC unroll 4
    for (int k = 0; k < n; ++k) {
      const int64_t first = column * n + k * F::kLanes;
      const Values x = large.at(first);
      const Inputs<F> in{dy.at(first), sums_dx1 ? repeated[k] : x, sums_dx1 ? x : repeated[k]};
      const Terms<F> terms = plain_terms<F, true>(in, kAllLanes<F>, suspect);
      to_store[k] = sums_dx1 ? terms.dx2 : terms.dx1;
      to_sum[k] = sums_dx1 ? terms.dx1 : terms.dx2;
    }
    if (any(suspect)) break;
#pragma GCC unroll 4
    for (int k = 0; k < n; ++k) out.put(column * n + k * F::kLanes, to_store[k]);
    small.put(column, to_sum);
  }
  small.finish();
  if (stored.write == Write::stream) end_streaming();
  return column;
}

}  // namespace
}  // namespace tensormap::kernels
