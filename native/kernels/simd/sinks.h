// Where the terms of one gradient go along one row of a block: see Sink in loops.h.
//
// A row ends in an edge: one more vector, which is moved back to end with the row, so that nothing
// outside the row is touched. Its lanes that no other vector has are live. The others are stored
// again, but not added again. A row shorter than a vector is copied through a whole one.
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
  typename F::Mask live, inside;

  TM_INLINE explicit Edge(int64_t columns)
      : column(columns < F::kLanes ? 0 : columns - F::kLanes), count(columns - column) {
    const int64_t done = columns - columns % F::kLanes - column;
    typename F::Mask lanes;
    for (int lane = 0; lane < F::kLanes; ++lane) lanes[lane] = lane;
    inside = lanes < static_cast<int>(count);
    live = inside & (lanes >= static_cast<int>(done));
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

TM_INLINE void add_products(DoublePair& sums, DoublePair a, DoublePair b) {
  sums = {multiply_add(a.first, b.first, sums.first),
          multiply_add(a.second, b.second, sums.second)};
}

// The terms -a b, kept as factors, since their product is exact in double and may not fit a float.
template <class V>
struct Factors {
  V a, b;
};

template <class F>
TM_INLINE void add_terms(DoublePair& sums, Factors<DoublePair> terms) {
  add_products(sums, {-terms.a.first, -terms.a.second}, terms.b);
}

template <class F>
TM_INLINE void add_terms(DoublePair& sums, Factors<Floats> terms) {
  add_terms<F>(sums, Factors<DoublePair>{widen(terms.a), widen(terms.b)});
}

// The terms, with zeros in the lanes that are not live.
template <class Mask, class V>
TM_INLINE V only(Mask live, V terms) {
  return live ? terms : V{};
}
TM_INLINE Factors<Floats> only(Ints live, Factors<Floats> terms) {
  return {only(live, terms.a), only(live, terms.b)};
}

template <class F, Sink>
class RowSink;

template <class F>
class RowSink<F, Sink::store> {
 public:
  TM_INLINE explicit RowSink(const Target& target)
      : out_(target.rows.data), pitch_(target.rows.pitch), write_(target.write) {}

  TM_INLINE void put(int64_t column, typename F::Values terms) {
    const typename F::Values one[] = {terms};
    put_all(column, one);
  }

  template <int n>
  TM_INLINE void put_all(int64_t column, const typename F::Values (&terms)[n]) {
    using Packed = typename F::Packed;
    const auto at = [&](int k) { return out_ + column * Edge<F>::kItem + k * sizeof(Packed); };
    if (write_ == Write::store) [[likely]] {
      unrolled<n>([&]<int k>() TM_ALWAYS { store(at(k), F::encode(terms[k])); });
    } else if (write_ == Write::stream) {
      unrolled<n>([&]<int k>() TM_ALWAYS { stream(at(k), F::encode(terms[k])); });
    } else {
      unrolled<n>([&]<int k>()
                      TM_ALWAYS { store(at(k), added<F>(load<Packed>(at(k)), terms[k])); });
    }
  }

  TM_INLINE void put(const Edge<F>& edge, typename F::Values terms) {
    if (write_ != Write::add) return edge.write(out_, F::encode(terms));
    const auto old = edge.read(out_), next = added<F>(old, terms);
    if constexpr (sizeof next == sizeof edge.live) {
      edge.write(out_, edge.live ? next : old);
    } else {
      edge.write(out_, truncate(as<Words>(edge.live) >> 16) ? next : old);
    }
  }

  TM_INLINE void finish() {}
  TM_INLINE void next_row() { out_ += pitch_; }

 private:
  char* out_;
  int64_t pitch_;
  Write write_;
};

template <class F>
class RowSink<F, Sink::columns> {
 public:
  TM_INLINE explicit RowSink(const Target& target)
      : high_(target.sums->high + target.slot),
        low_(F::kCompensated ? target.sums->low + target.slot : high_),
        pitch_(target.slot_pitch) {}

  TM_INLINE void put(int64_t column, auto terms) {
    DoublePair sums{load<Doubles>(high_ + column), load<Doubles>(second_at(column))};
    add_terms<F>(sums, terms);
    store(high_ + column, sums.first);
    store(second_at(column), sums.second);
  }

  TM_INLINE void put(const Edge<F>& edge, auto terms) { put(edge.column, only(edge.live, terms)); }

  TM_INLINE void finish() {}
  TM_INLINE void next_row() { high_ += pitch_, low_ += pitch_; }

 private:
  TM_INLINE double* second_at(int64_t column) const {
    return F::kCompensated ? low_ + column : high_ + column + F::kLanes / 2;
  }

  double *high_, *low_;
  int64_t pitch_;
};

template <class F>
class RowSink<F, Sink::row> {
 public:
  TM_INLINE explicit RowSink(const Target& target)
      : sums_(*target.sums), slot_(target.slot), pitch_(target.slot_pitch) {}

  TM_INLINE void put(int64_t, auto terms) { add_terms<F>(lanes_, terms); }

  TM_INLINE void put(const Edge<F>& edge, auto terms) {
    add_terms<F>(lanes_, only(edge.live, terms));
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
      sums_.high[slot_] += sum_of_lanes(lanes_.first + lanes_.second);
    }
  }

  TM_INLINE void next_row() { slot_ += pitch_, lanes_ = DoublePair{}; }

 private:
  Sums& sums_;
  int64_t slot_, pitch_;
  DoublePair lanes_{};
};

}  // namespace
}  // namespace tensormap::kernels
