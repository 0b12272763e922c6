#include "kernels/sums.h"

#include <cmath>
#include <memory>

namespace tensormap::kernels {
namespace {

long double total_of(const Sums& sums, int64_t slot) {
  const long double total = static_cast<long double>(sums.high[slot]) + sums.low[slot];
  return sums.has_outliers ? total + sums.outliers[slot].total() : total;
}

void set_total(Sums& sums, int64_t slot, long double total) {
  sums.high[slot] = static_cast<double>(total);
  sums.low[slot] = 0;
}

}  // namespace

void WideSum::add(long double term) {
  const long double sum = high + term;
  low += std::abs(high) < std::abs(term) ? (term - sum) + high : (high - sum) + term;
  high = sum;
}

long double WideSum::total() const { return std::isfinite(high) ? high + low : high; }

void add_outlier(Sums& sums, int64_t slot, long double term) {
  if (!sums.has_outliers) std::uninitialized_value_construct_n(sums.outliers, sums.slots);
  sums.has_outliers = true;
  sums.outliers[slot].add(term);
}

GradientSums::GradientSums(const Plan& plan, const DivGrad& call, const TypedLoops& loops,
                           int gradient)
    : plan_(plan),
      loops_(loops),
      gradient_(gradient),
      slots_(plan.gradients[gradient].slots),
      padded_slots_(slots_ ? (slots_ / kMaxLanes + 2) * kMaxLanes : 0),
      parts_(plan.gradients[gradient].parts),
      compensated_(call.dtype == DType::float64),
      accumulate_(call.accumulate) {
  if (parts_ == 1) return;
  arrived_ = std::make_unique<std::atomic<int64_t>[]>(plan.tiles / parts_);
  if (compensated_) {
    wide_partials_.reset(new long double[plan.tiles * slots_]);
  } else {
    partials_.reset(new double[plan.tiles * slots_]);
  }
}

size_t GradientSums::scratch_bytes() const {
  return padded_slots_ * (compensated_ ? 2 * sizeof(double) + sizeof(WideSum) : sizeof(double));
}

Sums GradientSums::start(char* scratch) const {
  Sums sums{reinterpret_cast<double*>(scratch), slots_, nullptr, nullptr, false};
  std::fill_n(sums.high, padded_slots_ * (compensated_ ? 2 : 1), 0.0);
  if (compensated_) {
    sums.low = sums.high + padded_slots_;
    sums.outliers = reinterpret_cast<WideSum*>(sums.low + padded_slots_);
  }
  return sums;
}

void GradientSums::finish(Sums& sums, const Tile& tile) {
  if (slots_ == 0) return;
  if (parts_ > 1) {
    if (!exchange(sums, tile)) return;
  } else if (sums.has_outliers) {
    for (int64_t slot = 0; slot < slots_; ++slot) set_total(sums, slot, total_of(sums, slot));
  }
  write(sums, tile);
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
      set_total(sums, slot, sum.total());
    }
  } else {
    std::fill_n(sums.high, slots_, 0.0);
    for (int64_t part = 0; part < parts_; ++part) {
      const double* const partial = &partials_[first + part * slots_];
      for (int64_t slot = 0; slot < slots_; ++slot) sums.high[slot] += partial[slot];
    }
  }
  return true;
}

void GradientSums::write(const Sums& sums, const Tile& tile) const {
  const auto summed = [this](const Axis& axis) { return axis.summed[gradient_]; };
  // Slots are adjacent along the innermost axis that has several.
  int run = 0;
  while (run < plan_.ndim && (summed(plan_.axes[run]) || plan_.axes[run].tile == 1)) ++run;
  const int role = kDx1 + gradient_;
  const int64_t count = run < plan_.ndim ? tile.extents[run] : 1;
  const int64_t stride = run < plan_.ndim ? plan_.axes[run].strides[role] : 0;
  walk(plan_, tile, run + 1, plan_.ndim, tile.origin, summed, [&](const Position& at) {
    const int64_t slot = at.slot[gradient_];
    loops_.round(sums.high + slot, compensated_ ? sums.low + slot : nullptr, count, at.data[role],
                 stride, accumulate_);
  });
}

}  // namespace tensormap::kernels
