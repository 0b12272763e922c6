// Blocks in which one input is a column and the other a row, as in (N, 1) by (1, M).
//
// Both gradients are then products of the matrix dy with a vector of weights: 1 / x2 for dx1, and
// -x1 for dx2, whose sums are divided later. In double these need no range check, and no division
// for each element. float64, and weights that are not finite, go to the general loop.
#pragma once

#include "kernels/simd/rows.h"

namespace tensormap::kernels {
namespace {

constexpr int64_t kOuterColumns = 1024;  // whose weights and sums stay in the first-level cache
constexpr int kOuterRows = 4;            // that share each load of those

// Gradient g's weight for an element of the other input.
template <int g, class T>
TM_INLINE T weight_of(T x) {
  return g == 0 ? 1 / x : -x;
}

// Gradient `by_row` has a sum for each row of the block, and the other a sum for each column.
template <class F, int by_row>
class OuterBlock {
 public:
  TM_INLINE explicit OuterBlock(const Block& block)
      : block_(block),
        row_target_(by_row == 0 ? block.dx1 : block.dx2),
        column_target_(by_row == 0 ? block.dx2 : block.dx1),
        edge_(block.columns),
        whole_(block.columns - block.columns % F::kLanes) {}

  // False, with nothing done, if a weight is not finite.
  TM_INLINE bool run() {
    if (!find_weights()) return false;
    int64_t row = 0;
    for (; row + kOuterRows <= block_.rows; row += kOuterRows) add_rows<kOuterRows>(row);
    for (; row < block_.rows; ++row) add_rows<1>(row);
    return true;
  }

 private:
  // x2 is examined even for dx2 alone, where a zero needs the general loop too.
  TM_INLINE bool find_weights() {
    Doubles poison{};  // NaN if any weight is not finite
    if (by_row == 0 || row_target_.needed) {
      const RowSource<F, false> input(by_row == 0 ? block_.x2 : block_.x1, 0);
      const auto put = [&](int64_t index, Floats values) TM_ALWAYS {
        const DoublePair x = widen(values);
        weights_[index] = {weight_of<by_row>(x.first), weight_of<by_row>(x.second)};
        poison += (weights_[index].first + weights_[index].second) * 0;
      };
      for (int64_t at = 0; at < whole_; at += F::kLanes) put(at / F::kLanes, input.at(at));
      put(whole_ / F::kLanes, input.at(edge_));
    }
    if (by_row == 1 || column_target_.needed) {
      for (int64_t row = 0; row < block_.rows; ++row) poison += row_weight(row) * 0;
    }
    return sum_of_lanes(poison) == 0;
  }

  TM_INLINE double row_weight(int64_t row) const {
    const Rows input = by_row == 0 ? block_.x1 : block_.x2;
    return weight_of<1 - by_row, double>(broadcast<F>(input.data + row * input.pitch)[0]);
  }

  template <int n>
  TM_INLINE void add_rows(int64_t first) {
    const bool needs_rows = row_target_.needed, needs_columns = column_target_.needed;
    const int64_t pitch = block_.dy.pitch;
    const char* const rows = block_.dy.data + first * pitch;
    double* const slots = column_target_.sums->high + column_target_.slot;
    DoublePair row_sums[n] = {};
    Doubles factors[n] = {};
    for (int i = 0; needs_columns && i < n; ++i) factors[i] = row_weight(first + i) - Doubles{};
    const auto step = [&](int64_t column, const DoublePair& weights, auto read) TM_ALWAYS {
      DoublePair dy[n];
      for (int i = 0; i < n; ++i) dy[i] = read(rows + i * pitch);
      if (needs_rows) [[likely]] {
        for (int i = 0; i < n; ++i) add_products(row_sums[i], dy[i], weights);
      }
      if (needs_columns) [[likely]] {
        DoublePair sums{load<Doubles>(slots + column),
                        load<Doubles>(slots + column + F::kLanes / 2)};
        for (int i = 0; i < n; ++i) add_products(sums, dy[i], {factors[i], factors[i]});
        store(slots + column, sums.first);
        store(slots + column + F::kLanes / 2, sums.second);
      }
    };
    for (int64_t column = 0; column < whole_; column += F::kLanes) {
      step(column, weights_[column / F::kLanes], [&](const char* row) TM_ALWAYS {
        prefetch(row + column * Edge<F>::kItem, n * pitch);
        return load_wide<F>(row + column * Edge<F>::kItem);
      });
    }
    if (whole_ < block_.columns) {
      step(edge_.column, weights_[whole_ / F::kLanes], [&](const char* row) TM_ALWAYS {
        return widen(only(
            edge_.live, F::decode(load<typename F::Packed>(row + edge_.column * Edge<F>::kItem))));
      });
    }
    for (int i = 0; needs_rows && i < n; ++i) {
      row_target_.sums->high[row_target_.slot + (first + i) * row_target_.slot_pitch] +=
          sum_of_lanes(row_sums[i].first + row_sums[i].second);
    }
  }

  const Block& block_;
  const Target &row_target_, &column_target_;
  const Edge<F> edge_;
  const int64_t whole_;
  DoublePair weights_[2 * kOuterColumns / F::kLanes + 1];  // of the columns, and then of the edge
};

// One sink is `row`, and the other `columns`.
template <class F, Sink sink1, Sink sink2>
void run_outer(const Block& block) {
  if constexpr (!F::kCompensated) {
    constexpr int kByRow = sink2 == Sink::row;
    Block part = block;
    Rows& input = kByRow == 0 ? part.x2 : part.x1;
    Target& target = kByRow == 0 ? part.dx2 : part.dx1;
    if (input.pitch == 0 && target.slot_pitch == 0 && block.rows > 1 &&
        block.columns >= F::kLanes) {
      for (int64_t left = block.columns; left > 0; left -= part.columns) {
        part.columns = left < 2 * kOuterColumns ? left : kOuterColumns;
        if (!OuterBlock<F, kByRow>(part).run()) run_block<F, sink1, sink2>(part);
        part.dy.data += part.columns * Edge<F>::kItem;
        if (kByRow == 0 || part.dx2.needed) input.data += part.columns * Edge<F>::kItem;
        if (target.needed) target.slot += part.columns;
      }
      return;
    }
  }
  run_block<F, sink1, sink2>(block);
}

}  // namespace
}  // namespace tensormap::kernels
