#include "bindings/fused/backoff.h"

#include "kernels/fused/pool.h"

namespace tensormap::fused::python {
namespace {

constexpr double kSlowOperation = 2000;  // nanoseconds, in which the rewritten form's cost is lost
constexpr int64_t kBetweenLooks = 10'000;  // nanoseconds, in which reading the clock is lost
constexpr int kLongestStretch = 1023;
constexpr int kQuickCalls = 8;  // in a row, before a function runs as written

}  // namespace

Backoff::Look Backoff::look() {
  const int64_t now = nanoseconds();
  const uint64_t recorded = Batch::recorded.load(std::memory_order_relaxed);
  const Look seen{now - time_, recorded != recorded_};
  time_ = now;
  recorded_ = recorded;
  return seen;
}

bool Backoff::Look::is_worthwhile(uint64_t operations) const {
  return fused ||
         static_cast<double>(nanoseconds) > kSlowOperation * static_cast<double>(operations);
}

// The arrays may be others now, but a loop that was quick before needs only one iteration to tell.
void LoopBackoff::restart() {
  run_ = skip_ = left_ = 0;
  stretch_ = std::min<int>(stretch_, 3);
  look();
}

bool LoopBackoff::begin_rewritten() {
  skip_ = left_ = 0;
  run_ = 1;
  first_operation_ = operations_run;
  return rewritten_ = true;
}

bool LoopBackoff::next_iteration() {
  if (!Batch::idle()) {
    Batch::current().note_iteration();
    stretch_ = misses_ = 0;
    return begin_rewritten();
  }
  if (const int skip = skip_; skip > 0) {
    skip_ = skip - 1;
    return false;
  }
  const int run = run_;
  if (run == 0) return begin_rewritten();

  // Those of helpers and inner loops count too, and the loop itself as two.
  if (rewritten_) operations_ = operations_run - first_operation_ + 2;
  const Look seen = look();
  if (seen.is_worthwhile(operations_ * run)) {
    stretch_ = misses_ = 0;
    return begin_rewritten();
  }
  if (rewritten_ && misses_ > 0) left_ = stretch_ = std::min(4 * stretch_ + 3, kLongestStretch);
  misses_ = 1;
  const int left = left_;
  if (left <= 0) return begin_rewritten();

  const int64_t affordable = kBetweenLooks * run / std::max<int64_t>(seen.nanoseconds, 1);
  const int next = run_ = static_cast<int>(std::clamp<int64_t>(affordable, 1, left));
  left_ = left - next;
  skip_ = next - 1;
  skipped_ = true;
  return rewritten_ = false;
}

bool CallBackoff::next_call(bool large) {
  if (look().is_worthwhile(operations_ + 2) || large) misses_ = 0;
  if (misses_ < kQuickCalls) return misses_ = misses_ + 1;
  skipped_ = true;
  return false;
}

}  // namespace tensormap::fused::python
