// The arithmetic of DivGrad, on one block.
//
// With q = dy / x2 and r = x1 / x2, the terms are q for dx1 and -q r for dx2. If q, r and q r are
// normal numbers, each is rounded once, with relative error u = eps / 2. The two quotients then
// move the product by at most 2 ULP and its own rounding by 0.5. Zero, infinite and NaN inputs give
// what -dy x1 / x2² gives. A lane in which one of the three overflowed or underflowed is redone in
// a type with a wider exponent. Lanes are judged one by one, so no result depends on its
// neighbours.
//
// Sums are kept in double, or for float64 in a double and its error. Their own error is far below
// eps Σ|terms|, so the terms' 1.5 eps and one final rounding are all that shows.
#pragma once

#include "kernels/simd/flags.h"
#include "kernels/simd/sinks.h"

namespace tensormap::kernels {
namespace {

template <class F>
struct Inputs {
  typename F::Values dy, x1, x2;
};

template <class F>
struct Terms {
  typename F::Values dx1, dx2;
};

template <class F>
using FlagsOf = Flags<typename F::Values>;

template <class F>
constexpr auto kAllLanes = static_cast<FlagsOf<F>>(~FlagsOf<F>{});

// Gives one lane's wide term to a sum and returns 0 in its place, or returns it rounded.
template <class F>
typename F::Value deliver(const Target& target, Sink sink, int64_t row, int64_t column,
                          typename F::Wide term) {
  if (sink == Sink::store) return static_cast<typename F::Value>(term);
  const int64_t slot = target.slot + row * target.slot_pitch + (sink == Sink::row ? 0 : column);
  if constexpr (F::kCompensated) {
    add_outlier(*target.sums, slot, term);
  } else {
    target.sums->high[slot] += term;
  }
  return 0;
}

template <class F>
[[gnu::noinline]] Terms<F> redo_wider(Inputs<F> in, Terms<F> terms, FlagsOf<F> lanes,
                                      const Block& block, Sink sink1, Sink sink2, int64_t row,
                                      int64_t column) {
  for (int lane = 0; lane < F::kLanes; ++lane) {
    if (!is_set(lanes, lane)) continue;
    const typename F::Wide dy = in.dy[lane], x1 = in.x1[lane], x2 = in.x2[lane];
    // A quotient that is stored is right already; a second rounding could only spoil it.
    if (sink1 != Sink::store) {
      terms.dx1[lane] = deliver<F>(block.dx1, sink1, row, column + lane, dy / x2);
    }
    terms.dx2[lane] = deliver<F>(block.dx2, sink2, row, column + lane, -(dy * x1) / (x2 * x2));
  }
  return terms;
}

// The terms in the working type. Adds the live lanes in which they cannot be trusted to `suspect`.
template <class F, bool sums_dx1>
TM_INLINE Terms<F> plain_terms(Inputs<F> in, FlagsOf<F> live, FlagsOf<F>& suspect) {
  const auto q = in.dy / in.x2, r = in.x1 / in.x2, product = q * r;
  if constexpr (F::kCanLeaveRange) {
    const typename F::Values zero{}, smallest = zero + F::kSmallest, largest = zero + F::kLargest;
    // Zeros are common in gradients, and exact, so they must not count as underflow.
    const auto has_q = nonzero(in.dy, live), has_product = nonzero(in.x1, has_q);
    suspect |= below(least(least(q, r), product), smallest, has_product);
    suspect |= above_or_nan(magnitude(product), largest, live);
    if constexpr (sums_dx1) suspect |= below(magnitude(q), smallest, has_q);
    if constexpr (sums_dx1 && F::kCompensated) suspect |= below(largest, magnitude(q), live);
  }
  return {q, -product};
}

template <class F, Sink sink1, Sink sink2>
TM_INLINE Terms<F> terms_of(Inputs<F> in, FlagsOf<F> live, const Block& block, int64_t row,
                            int64_t column) {
  FlagsOf<F> suspect{};
  const Terms<F> plain = plain_terms<F, sink1 != Sink::store>(in, live, suspect);
  // Apart, or GCC would pass the common case through the memory in which the call returns them.
  auto dx1 = plain.dx1, dx2 = plain.dx2;
  if (F::kCanLeaveRange && any(suspect)) [[unlikely]] {
    const Terms<F> redone =
        redo_wider<F>(in, {dx1, dx2}, suspect, block, sink1, sink2, row, column);
    dx1 = redone.dx1;
    dx2 = redone.dx2;
  }
  return {dx1, dx2};
}

// How many bytes ahead a long run of elements is prefetched.
constexpr int64_t kAhead = 2048;

// One row of an input: a run of elements, or one value for the whole row.
template <class F, bool constant>
class RowSource {
 public:
  TM_INLINE RowSource(Rows rows, int64_t row, int64_t ahead)
      : data_(rows.data + row * rows.pitch), ahead_(ahead) {
    if constexpr (constant) value_ = broadcast<F>(data_);
  }

  TM_INLINE typename F::Values at(int64_t column) const {
    if constexpr (constant) return value_;
    const char* const address = data_ + column * Edge<F>::kItem;
    prefetch(address, ahead_);
    return F::decode(load<typename F::Packed>(address));
  }

  TM_INLINE typename F::Values at(const Edge<F>& edge) const {
    return constant ? value_ : F::decode(edge.read(data_));
  }

 private:
  const char* data_;
  int64_t ahead_;
  typename F::Values value_{};
};

// Each vector is read before any of it is written, so an output may be exactly an input.
template <class F, Sink sink1, Sink sink2>
void run_block(const Block& block) {
  const int64_t whole = block.columns - block.columns % F::kLanes;
  const bool ragged = whole < block.columns;
  const Edge<F> edge(block.columns);
  // The CPU's prefetcher takes too long to find each new row, if there are gaps between them.
  const auto ahead = [&](Rows rows) {
    return block.rows == 1 || rows.pitch == block.columns * Edge<F>::kItem ? kAhead : rows.pitch;
  };
  for (int64_t row = 0; row < block.rows; ++row) {
    const RowSource<F, false> dy(block.dy, row, ahead(block.dy));
    const RowSource<F, sink1 == Sink::row> x1(block.x1, row, ahead(block.x1));
    const RowSource<F, sink2 == Sink::row> x2(block.x2, row, ahead(block.x2));
    RowSink<F, sink1> dx1(block.dx1, row);
    RowSink<F, sink2> dx2(block.dx2, row);
    for (int64_t column = 0; column < whole; column += F::kLanes) {
      const Inputs<F> in{dy.at(column), x1.at(column), x2.at(column)};
      const auto terms = terms_of<F, sink1, sink2>(in, kAllLanes<F>, block, row, column);
      dx1.put(column, terms.dx1);
      dx2.put(column, terms.dx2);
    }
    if (ragged) {
      const Inputs<F> in{dy.at(edge), x1.at(edge), x2.at(edge)};
      const auto terms =
          terms_of<F, sink1, sink2>(in, flags_of(edge.live), block, row, edge.column);
      dx1.put(edge, terms.dx1);
      dx2.put(edge, terms.dx2);
    }
    dx1.finish();
    dx2.finish();
  }
  if (block.dx1.write == Write::stream || block.dx2.write == Write::stream) end_streaming();
}

}  // namespace
}  // namespace tensormap::kernels
