// Where the terms of one gradient go along one row of a block: see Sink in loops.h.
//
// A row ends in an edge: one more vector, of which only some lanes are live. It is moved back to
// end with the row, so that nothing outside the row is touched. A row shorter than a vector is
// copied through a whole one.
#pragma once

#include "kernels/loops.h"
#include "kernels/simd/formats.h"

namespace tensormap::kernels {
namespace {

template <class F>
struct Edge {
  using Packed = typename F::Packed;
  static constexpr int64_t kItem = sizeof(typename F::Stored);

  int64_t column, count;  // the elements that are loaded and stored
  typename F::Mask live;

  TM_INLINE explicit Edge(int64_t columns)
      : column(columns < F::kLanes ? 0 : columns - F::kLanes), count(columns - column) {
    const int64_t done = columns - columns % F::kLanes - column;
    for (int lane = 0; lane < F::kLanes; ++lane) live[lane] = -(lane >= done && lane < count);
  }

  TM_INLINE Packed read(const char* row) const {
    if (count == F::kLanes) return load<Packed>(row + column * kItem);
    Packed padded{};
    __builtin_memcpy(&padded, row, count * kItem);
    return padded;
  }

  TM_INLINE void write(char* row, Packed value) const {
    if (count == F::kLanes) return store(row + column * kItem, value);
    const Packed padded = value;
    __builtin_memcpy(row, &padded, count * kItem);
  }
};

// Adds `term` to `high`, and the exact error of that addition to `low` (Knuth's two-sum).
template <class T>
TM_INLINE void add_compensated(T& high, T& low, T term) {
  const T sum = high + term, taken = sum - high;
  low += (high - (sum - taken)) + (term - taken);
  high = sum;
}

// The running sums of a vector's lanes: two halves of float lanes, or a sum and its error.
template <class F>
TM_INLINE void add_terms(DoublePair& sums, typename F::Values terms) {
  if constexpr (F::kCompensated) {
    add_compensated(sums.first, sums.second, terms);
  } else {
    const DoublePair wide = widen(terms);
    sums.first += wide.first;
    sums.second += wide.second;
  }
}

template <class F, Sink>
class RowSink;

template <class F>
class RowSink<F, Sink::store> {
 public:
  TM_INLINE RowSink(const Target& target, int64_t row)
      : out_(target.rows.data + row * target.rows.pitch), write_(target.write) {}

  TM_INLINE void put(int64_t column, typename F::Values terms) {
    char* const address = out_ + column * Edge<F>::kItem;
    if (write_ == Write::store) [[likely]] {
      return store(address, F::encode(terms));
    }
    if (write_ == Write::stream) return stream(address, F::encode(terms));
    store(address, added<F>(load<typename F::Packed>(address), terms));
  }

  TM_INLINE void put(const Edge<F>& edge, typename F::Values terms) {
    const auto old = edge.read(out_);
    const auto next = write_ == Write::add ? added<F>(old, terms) : F::encode(terms);
    if constexpr (sizeof next == sizeof edge.live) {
      edge.write(out_, edge.live ? next : old);
    } else {
      edge.write(out_, truncate(as<Words>(edge.live) >> 16) ? next : old);
    }
  }

  TM_INLINE void finish() {}

 private:
  char* out_;
  Write write_;
};

template <class F>
class RowSink<F, Sink::columns> {
 public:
  TM_INLINE RowSink(const Target& target, int64_t row) {
    const int64_t slot = target.slot + row * target.slot_pitch;
    first_ = target.sums->high + slot;
    second_ = F::kCompensated ? target.sums->low + slot : first_ + F::kLanes / 2;
  }

  template <class... Values>
  TM_INLINE void put(int64_t column, Values... terms) {
    DoublePair sums{load<Doubles>(first_ + column), load<Doubles>(second_ + column)};
    (add_terms<F>(sums, terms), ...);
    store(first_ + column, sums.first);
    store(second_ + column, sums.second);
  }

  TM_INLINE void put(const Edge<F>& edge, typename F::Values terms) {
    put(edge.column, edge.live ? terms : typename F::Values{});
  }

  TM_INLINE void finish() {}

 private:
  double *first_, *second_;
};

template <class F>
class RowSink<F, Sink::row> {
 public:
  TM_INLINE RowSink(const Target& target, int64_t row)
      : sums_(*target.sums), slot_(target.slot + row * target.slot_pitch) {}

  TM_INLINE void put(int64_t, typename F::Values terms) { add_terms<F>(lanes_, terms); }

  TM_INLINE void put(const Edge<F>& edge, typename F::Values terms) {
    add_terms<F>(lanes_, edge.live ? terms : typename F::Values{});
  }

  TM_INLINE void finish() {
    if constexpr (F::kCompensated) {
      const DoublePair lanes = lanes_;
      double high = sums_.high[slot_], low = sums_.low[slot_];
      for (int lane = 0; lane < F::kLanes; ++lane) {
        add_compensated(high, low, lanes.first[lane]);
        low += lanes.second[lane];
      }
      sums_.high[slot_] = high;
      sums_.low[slot_] = low;
    } else {
      const Doubles lanes = lanes_.first + lanes_.second;
      double total = 0;
      for (int lane = 0; lane < F::kLanes / 2; ++lane) total += lanes[lane];
      sums_.high[slot_] += total;
    }
  }

 private:
  Sums& sums_;
  int64_t slot_;
  DoublePair lanes_{};
};

// Rounds to odd at a float's precision, so that rounding on to 16 bits is like rounding once.
TM_INLINE Doubles sticky(Doubles v) {
  constexpr int64_t kDropped = (1 << (DBL_MANT_DIG - FLT_MANT_DIG)) - 1;
  const Longs bits = as<Longs>(v);
  return as<Doubles>((bits | ((bits & kDropped) + kDropped)) & ~kDropped);
}

template <class F>
TM_INLINE typename F::Values rounded(const double* high, const double* low, int64_t slot) {
  const auto first = load<Doubles>(high + slot);
  if constexpr (F::kCompensated) {
    return first - (0.0 - load<Doubles>(low + slot));  // unlike a sum, keeps the sign of a zero
  } else {
    const auto second = load<Doubles>(high + slot + F::kLanes / 2);
    if constexpr (sizeof(typename F::Stored) == 2) return narrow({sticky(first), sticky(second)});
    return narrow({first, second});
  }
}

template <class F>
void round_sums(const double* high, const double* low, int64_t count, char* out, int64_t stride,
                bool accumulate) {
  using Packed = typename F::Packed;
  using Stored = typename F::Stored;
  int64_t slot = 0;
  for (; stride == sizeof(Stored) && slot + F::kLanes <= count; slot += F::kLanes) {
    char* const address = out + slot * stride;
    const auto sums = rounded<F>(high, low, slot);
    store(address, accumulate ? added<F>(load<Packed>(address), sums) : F::encode(sums));
  }
  for (; slot < count; slot += F::kLanes) {
    char* const address = out + slot * stride;
    const int64_t lanes = count - slot < F::kLanes ? count - slot : F::kLanes;
    Packed old{};
    for (int lane = 0; accumulate && lane < lanes; ++lane) {
      old[lane] = load<Stored>(address + lane * stride);
    }
    const auto sums = rounded<F>(high, low, slot);
    const Packed next = accumulate ? added<F>(old, sums) : F::encode(sums);
    for (int lane = 0; lane < lanes; ++lane) store<Stored>(address + lane * stride, next[lane]);
  }
}

}  // namespace
}  // namespace tensormap::kernels
