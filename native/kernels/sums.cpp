#include "kernels/sums.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <utility>

namespace tensormap::kernels {
namespace {

using std::abs, std::isfinite;

int64_t padded(int64_t slots) { return slots ? (slots / kMaxLanes + 2) * kMaxLanes : 0; }

Extended total_of(const Sums& sums, int64_t slot) {
  const Extended total = static_cast<Extended>(sums.high[slot]) + sums.low[slot];
  return sums.has_outliers ? total + sums.outliers[slot].total() : total;
}

// Leaves in `high` the final values of float64 sums that only a wider type holds until divided.
void narrow_totals(Sums& sums, int64_t first, int64_t count, Run x2) {
  for (int64_t i = 0; i < count; ++i) {
    double divisor = 1;
    if (x2.data) std::memcpy(&divisor, x2.data + i * x2.stride, sizeof divisor);
    sums.high[first + i] = static_cast<double>(total_of(sums, first + i) / divisor / divisor);
    sums.low[first + i] = 0;
  }
}

}  // namespace

void WideSum::add(Extended term) {
  const Extended sum = high + term;
  low += abs(high) < abs(term) ? (term - sum) + high : (high - sum) + term;
  high = sum;
}

Extended WideSum::total() const { return isfinite(high) ? high + low : high; }

void add_outlier(Sums& sums, int64_t slot, Extended term) {
  if (!sums.has_outliers) std::uninitialized_value_construct_n(sums.outliers, sums.slots);
  sums.has_outliers = true;
  sums.outliers[slot].add(term);
}

size_t bytes_for_sums(int64_t slots, DType dtype) {
  return padded(slots) *
         (dtype == DType::float64 ? 2 * sizeof(double) + sizeof(WideSum) : sizeof(double));
}

Sums zeroed_sums(char* memory, int64_t slots, DType dtype) {
  Sums sums{reinterpret_cast<double*>(memory), slots, nullptr, nullptr, false};
  std::fill_n(sums.high, padded(slots) * (dtype == DType::float64 ? 2 : 1), 0.0);
  if (dtype == DType::float64) {
    sums.low = sums.high + padded(slots);
    sums.outliers = reinterpret_cast<WideSum*>(sums.low + padded(slots));
  }
  return sums;
}

void fold_sums(const Sums& from, Sums& into, int64_t first, int64_t pitch, int64_t period) {
  for (int64_t place = 0; place < period; ++place) {
    if (from.low) {
      WideSum sum;
      for (int64_t i = place; i < from.slots; i += period) sum.add(total_of(from, i));
      add_outlier(into, first + place * pitch, sum.total());
    } else {
      double sum = 0;
      for (int64_t i = place; i < from.slots; i += period) sum += from.high[i];
      into.high[first + place * pitch] += sum;
    }
  }
}

GradientSums::GradientSums(const LoopNest& nest, const DivGrad& call, const TypedLoops& loops,
                           int gradient)
    : nest_(nest),
      loops_(loops),
      gradient_(gradient),
      slots_(nest.gradients[gradient].slots),
      parts_(nest.gradients[gradient].parts),
      compensated_(call.dtype == DType::float64),
      accumulate_(call.accumulate) {
  if (slots_ == 0 || parts_ == 1) return;
  arrived_ = std::make_unique<std::atomic<int64_t>[]>(nest.tiles / parts_);
  if (compensated_) {
    wide_partials_.reset(new Extended[nest.tiles * slots_]);
  } else {
    partials_.reset(new double[nest.tiles * slots_]);
  }
}

void GradientSums::finish(Sums& sums, const Tile& tile) {
  if (slots_ == 0) return;
  if (parts_ == 1 || exchange(sums, tile)) write(sums, tile);
}

// Leaves the tile's sums. If they were the group's last, replaces them by the totals: true.
bool GradientSums::exchange(Sums& sums, const Tile& tile) {
  const int64_t group = tile.group[gradient_], first = group * parts_ * slots_;
  const int64_t mine = first + tile.part[gradient_] * slots_;
  if (compensated_) {
    for (int64_t slot = 0; slot < slots_; ++slot)
      wide_partials_[mine + slot] = total_of(sums, slot);
  } else {
    std::copy_n(sums.high, slots_, &partials_[mine]);
  }
  // Releases these sums, and acquires those of the tiles that arrived earlier.
  if (arrived_[group].fetch_add(1, std::memory_order_acq_rel) + 1 < parts_) return false;

  if (compensated_) {
    for (int64_t slot = 0; slot < slots_; ++slot) {
      WideSum sum;
      for (int64_t part = 0; part < parts_; ++part) {
        sum.add(wide_partials_[first + part * slots_ + slot]);
      }
      sums.high[slot] = sums.low[slot] = 0;
      std::construct_at(sums.outliers + slot, sum);
    }
    sums.has_outliers = true;
  } else {
    std::fill_n(sums.high, slots_, 0.0);
    for (int64_t part = 0; part < parts_; ++part) {
      const double* const partial = &partials_[first + part * slots_];
      for (int64_t slot = 0; slot < slots_; ++slot) sums.high[slot] += partial[slot];
    }
  }
  return true;
}

void GradientSums::write(Sums& sums, const Tile& tile) const {
  const auto summed = [this](const Axis& axis) { return axis.summed[gradient_]; };
  // Slots are adjacent along the innermost axis that has several.
  int run = 0;
  while (run < nest_.ndim && (summed(nest_.axes[run]) || nest_.axes[run].tile == 1)) ++run;
  const int64_t count = run < nest_.ndim ? tile.extents[run] : 1;
  walk(nest_, tile, run + 1, nest_.ndim, tile.origin, summed, [&](const Position& at) {
    const auto run_of = [&](int role) {
      return Run{at.data[role], run < nest_.ndim ? nest_.axes[run].strides[role] : 0};
    };
    const int64_t slot = at.slot[gradient_];
    Run x2 = gradient_ == 1 ? run_of(kX2) : Run{};
    if (sums.has_outliers) narrow_totals(sums, slot, count, std::exchange(x2, {}));
    loops_.round({sums.high + slot, compensated_ ? sums.low + slot : nullptr, count,
                  run_of(kDx1 + gradient_), x2, accumulate_});
  });
}

}  // namespace tensormap::kernels
