// Short rows that lie end to end, each with one element of the smaller input: (N, n) by (N, 1).
//
// The large arrays are read and written as they lie, n vectors at a time, and the small input is
// spread to match. A row is the whole of its sum, so that is formed in registers and written at
// once. It has so few terms that the working type will do: they meet in at most 3 additions.
#pragma once

#include "kernels/simd/rows.h"
#include "kernels/simd/shuffle.h"

namespace tensormap::kernels {
namespace {

// A lane for each group of n adjacent lanes in the n vectors of `terms`: their sum.
template <int n, class V>
TM_INLINE V group_sums(const V* terms) {
  if constexpr (n == 1) {
    return terms[0];
  } else if constexpr (n % 2 == 0) {
    V pairs[n / 2];
    for (int i = 0; i < n / 2; ++i) pairs[i] = sum_of_pairs(terms[2 * i], terms[2 * i + 1]);
    return group_sums<n / 2>(pairs);
  } else {
    V each[n];
    unrolled<n>([&]<int k>() TM_ALWAYS { each[k] = members<n, k>(terms); });
    for (int span = 1; span < n; span *= 2) {
      for (int k = 0; k + span < n; k += 2 * span) each[k] += each[k + span];
    }
    return each[0];
  }
}

// Replaces the totals in `lanes` by sums of wide terms. The block's columns are its groups.
template <class F>
[[gnu::noinline, gnu::cold]] typename F::Values redo_groups(typename F::Values totals,
                                                            FlagsOf<F> lanes, const Block& block,
                                                            int summed, int64_t first) {
  for (int lane = 0; lane < F::kLanes; ++lane) {
    if (!is_set(lanes, lane)) continue;
    typename F::Wide total = 0;
    for (int64_t i = (first + lane) * block.rows, end = i + block.rows; i < end; ++i) {
      const auto at = [](Rows input, int64_t index) ->
          typename F::Wide { return broadcast<F>(input.data + index * Edge<F>::kItem)[0]; };
      const auto dy = at(block.dy, i), x2 = at(block.x2, summed == 0 ? i : first + lane);
      total += summed == 0 ? dy / x2 : -(dy * at(block.x1, i)) / (x2 * x2);
    }
    totals[lane] = static_cast<typename F::Value>(total);
  }
  return totals;
}

// The summed gradient of one vector of groups, or NaN or a huge number where it may be wrong.
template <class F, int summed, int n>
TM_INLINE typename F::Values plain_totals(const Inputs<F>* in, typename F::Values small) {
  using Values = typename F::Values;
  const Values smallest = Values{} + F::kSmallest;
  Values terms[n];
  unrolled<n>([&]<int k>() TM_ALWAYS {
    terms[k] = summed == 0 ? in[k].dy / in[k].x2 : in[k].dy * in[k].x1;
    if constexpr (F::kCanLeaveRange) {
      terms[k] = nan_in(
          below(magnitude(terms[k]), smallest, nonzero_terms<F, summed>(in[k], kAllLanes<F>)),
          terms[k]);
    }
  });
  const Values sums = group_sums<n>(terms);
  if constexpr (summed == 0) return sums;
  const Values square = small * small;
  const FlagsOf<F> wrong = below(square, smallest, kAllLanes<F>) |
                           above_or_nan(square, Values{} + F::kLargest, kAllLanes<F>);
  return nan_in(wrong, (0 - sums) / square);
}

// The block has n rows, and whole vectors of columns. Gradient `summed` has an element for each
// column.
template <class F, int summed, int n>
void run_groups(const Block& block) {
  using Values = typename F::Values;
  const Target& sums = summed == 0 ? block.dx1 : block.dx2;
  const Target& stored = summed == 0 ? block.dx2 : block.dx1;
  const bool needs_sums = sums.needed, needs_stored = stored.needed;
  const RowSource<F, false> dy(block.dy, block.ahead);
  const RowSource<F, false> small(summed == 0 ? block.x1 : block.x2, block.ahead);
  const RowSource<F, false> large(summed == 0 ? block.x2 : block.x1, block.ahead);
  RowSink<F, Sink::store> small_out(sums), large_out(stored);
  for (int64_t column = 0, end = block.columns; column < end; column += F::kLanes) {
    Values few{}, many[n] = {}, dys[n], totals{};
    if (summed == 1 || needs_stored) few = small.at(column);
    if (summed == 0 || needs_sums) large.read(column * n, many);
    dy.read(column * n, dys);
    Inputs<F> in[n];
    unrolled<n>([&]<int k>() TM_ALWAYS {
      const Values repeated = spread<n, k>(few);
      in[k] = {dys[k], summed == 0 ? repeated : many[k], summed == 0 ? many[k] : repeated};
    });
    if (needs_sums) [[likely]] {
      totals = plain_totals<F, summed, n>(in, few);
      const auto suspect = above_or_nan(magnitude(totals), Values{} + F::kLargest, kAllLanes<F>);
      if (any(suspect)) [[unlikely]] {
        totals = redo_groups<F>(totals, suspect, block, summed, column);
      }
      small_out.put(column, totals);
    }
    if (needs_stored) [[likely]] {
      Values terms[n];
      unrolled<n>([&]<int k>() TM_ALWAYS {
        terms[k] = terms_of<F, 1 - summed, Sink::store>(in[k], kAllLanes<F>, stored, 0, 0);
      });
      large_out.put_all(column * n, terms);
    }
  }
  if (stored.write == Write::stream) end_streaming();
}

}  // namespace
}  // namespace tensormap::kernels
