// The general loop: a block, row by row.
#pragma once

#include "kernels/simd/terms.h"

namespace tensormap::kernels {
namespace {

// How many vectors share one range check, and how many columns are checked lane by lane after that
// check has failed.
constexpr int kUnroll = kBytes == 32 ? 4 : 2;
constexpr int64_t kCarefulColumns = 512;

// One row of an input: a run of elements, or one value for the whole row.
template <class F, bool constant>
class RowSource {
 public:
  TM_INLINE RowSource(Rows rows, int64_t ahead)
      : data_(rows.data), pitch_(rows.pitch), ahead_(ahead) {}

  TM_INLINE void start_row() {
    if constexpr (constant) value_ = broadcast<F>(data_);
  }
  TM_INLINE void next_row() { data_ += pitch_; }

  template <int n>
  TM_INLINE void read(int64_t column, typename F::Values (&values)[n]) const {
    using Packed = typename F::Packed;
    unrolled<n>([&]<int k>() TM_ALWAYS {
      if constexpr (constant) {
        values[k] = value_;
      } else {
        const char* const address = data_ + column * Edge<F>::kItem + k * sizeof(Packed);
        if (k * sizeof(Packed) % 64 == 0) prefetch(address, ahead_);
        values[k] = F::decode(load<Packed>(address));
      }
    });
  }

  TM_INLINE typename F::Values at(int64_t column) const {
    typename F::Values one[1];
    read(column, one);
    return one[0];
  }

  TM_INLINE typename F::Values at(const Edge<F>& edge) const {
    return constant ? value_ : F::decode(edge.read(data_));
  }

  TM_INLINE DoublePair wide_at(int64_t column) const {
    if constexpr (constant) return widen(value_);
    return load_wide<F>(data_ + column * Edge<F>::kItem);
  }

 private:
  const char* data_;
  int64_t pitch_, ahead_;
  typename F::Values value_{};
};

// Each vector is read before any of it is written, so an output may be exactly an input.
template <class F, Sink sink1, Sink sink2>
class RowLoop {
 public:
  using Values = typename F::Values;

  TM_INLINE explicit RowLoop(const Block& block)
      : block_(block),
        edge_(block.columns),
        columns_(block.columns),
        needs_dx1_(block.dx1.needed),
        needs_dx2_(block.dx2.needed),
        dy_(block.dy, ahead(block, block.dy)),
        x1_(block.x1, ahead(block, block.x1)),
        x2_(block.x2, ahead(block, block.x2)),
        dx1_(block.dx1),
        dx2_(block.dx2) {}

  TM_INLINE void run() {
    bool sums_by_zero = false;  // which only the careful step gets right
    for (const int64_t rows = block_.rows; row_ < rows; ++row_) {
      if (row_) dy_.next_row(), x1_.next_row(), x2_.next_row(), dx1_.next_row(), dx2_.next_row();
      if (needs_dx2_) x1_.start_row();
      x2_.start_row();
      if (sink2 != Sink::store && needs_dx2_ && (row_ == 0 || block_.x2.pitch))
        sums_by_zero = x2_has_zero();
      run_row(sums_by_zero);
    }
  }

 private:
  TM_INLINE bool x2_has_zero() const {
    if constexpr (sink2 == Sink::row) return x2_.at(0)[0] == 0;
    FlagsOf<F> zeros{};
    for (int64_t column = 0; column + F::kLanes <= columns_; column += F::kLanes) {
      zeros |= flags_of(as<typename F::Mask>(x2_.at(column) == 0));
    }
    return any(zeros);
  }

  TM_INLINE void run_row(bool careful) {
    const int64_t whole = columns_ & -F::kLanes;
    const bool ragged = whole < columns_;
    Inputs<F> last{};
    if (ragged) last = inputs_at(edge_);
    for (int64_t column = 0; column < whole;) {
      constexpr int64_t kStep = kUnroll * F::kLanes;
      while (!careful && column + kStep <= whole && try_plain(column)) column += kStep;
      const int64_t end = whole < column + kCarefulColumns ? whole : column + kCarefulColumns;
      for (; column < end; column += F::kLanes) {
        put(column, inputs_at(column), column, kAllLanes<F>, kAllLanes<F>);
      }
    }
    if (ragged) put(edge_, last, edge_.column, flags_of(edge_.inside), flags_of(edge_.live));
    if (needs_dx1_) dx1_.finish();
    if (needs_dx2_) dx2_.finish();
  }

  // The CPU's prefetcher takes too long to find each new row, if there are gaps between them.
  TM_INLINE static int64_t ahead(const Block& block, Rows rows) {
    return block.rows == 1 || rows.pitch == block.columns * Edge<F>::kItem ? block.ahead
                                                                           : rows.pitch;
  }

  TM_INLINE Inputs<F> inputs_at(const auto& place) const {
    return Inputs<F>{dy_.at(place), needs_dx2_ ? x1_.at(place) : Values{}, x2_.at(place)};
  }

  TM_INLINE void put(const auto& place, Inputs<F> in, int64_t column, FlagsOf<F> stored,
                     FlagsOf<F> added) {
    if (needs_dx1_) {
      dx1_.put(place, terms_of<F, 0, sink1>(in, sink1 == Sink::store ? stored : added, block_.dx1,
                                            row_, column));
    }
    if (needs_dx2_) {
      dx2_.put(place, terms_of<F, 1, sink2>(in, sink2 == Sink::store ? stored : added, block_.dx2,
                                            row_, column));
    }
  }

  // Does kUnroll vectors, or nothing if any term may be out of range. To cost little, the check
  // does not tell a zero from an underflow.
  TM_INLINE bool try_plain(int64_t column) {
    Values dy[kUnroll], x1[kUnroll], x2[kUnroll], first[kUnroll] = {};
    dy_.read(column, dy);
    x2_.read(column, x2);
    if (needs_dx1_) [[likely]] {
      if (!plain_vectors<0, sink1>(dy, dy, x2, first)) return false;
    }
    if (needs_dx2_) [[likely]] {
      x1_.read(column, x1);
      if constexpr (kSumsFactors<F, sink2>) {
        // From memory, which the CPU converts in fewer steps than a register's upper half.
        unrolled<kUnroll>([&]<int k>() TM_ALWAYS {
          const int64_t at = column + k * F::kLanes;
          dx2_.put(at, Factors<DoublePair>{dy_.wide_at(at), x1_.wide_at(at)});
        });
      } else {
        Values second[kUnroll];
        if (!plain_vectors<1, sink2>(dy, x1, x2, second)) return false;
        put_all(dx2_, column, second);
      }
    }
    if (needs_dx1_) [[likely]]
      put_all(dx1_, column, first);
    return true;
  }

  template <int g, Sink sink>
  TM_INLINE static bool plain_vectors(const Values* dy, const Values* x1, const Values* x2,
                                      auto* terms) {
    Values low{}, high{};
    unrolled<kUnroll>([&]<int k>() TM_ALWAYS {
      terms[k] = plain_terms<F, g, sink>(
          Inputs<F>{dy[k], x1[k], x2[k]}, [&](Values lowest, Values highest) TM_ALWAYS {
            low = k ? least(low, lowest) : lowest;
            high = k ? high + highest : highest;  // unlike a maximum, a sum keeps a NaN
          });
    });
    return !kNeedsCheck<F, g, sink> ||
           !any(below(low, Values{} + F::kSmallest, kAllLanes<F>) |
                above_or_nan(high, Values{} + F::kLargest, kAllLanes<F>));
  }

  template <Sink sink>
  TM_INLINE static void put_all(RowSink<F, sink>& to, int64_t column, const auto& terms) {
    if constexpr (sink == Sink::store) {
      to.put_all(column, terms);
    } else {
      unrolled<kUnroll>([&]<int k>() TM_ALWAYS { to.put(column + k * F::kLanes, terms[k]); });
    }
  }

  const Block& block_;
  const Edge<F> edge_;
  const int64_t columns_;
  int64_t row_ = 0;
  const bool needs_dx1_, needs_dx2_;
  RowSource<F, false> dy_;
  RowSource<F, sink1 == Sink::row> x1_;
  RowSource<F, sink2 == Sink::row> x2_;
  RowSink<F, sink1> dx1_;
  RowSink<F, sink2> dx2_;
};

template <class F, Sink sink1, Sink sink2>
void run_block(const Block& block) {
  RowLoop<F, sink1, sink2>(block).run();
  if (block.dx1.write == Write::stream || block.dx2.write == Write::stream) end_streaming();
}

}  // namespace
}  // namespace tensormap::kernels
