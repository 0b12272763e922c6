#include "bindings/fused/backoff.h"

#include "platform/clock.h"

namespace tensormap::fused::python {
namespace {

constexpr int kLongestStretch = 1023;
constexpr int kQuickCalls = 8;  // in a row, before a function runs as written

}  // namespace

Backoff::Backoff(int operations) : slow_(3000 + int64_t{2000} * operations) {}

bool Backoff::was_worthwhile(int count) {
  const int64_t now = std::chrono::nanoseconds(Clock::now().time_since_epoch()).count();
  const uint64_t recorded = Batch::recorded.load(std::memory_order_relaxed);
  const bool worthwhile = recorded != recorded_ || now - time_ > slow_ * count;
  time_ = now;
  recorded_ = recorded;
  return worthwhile;
}

void Backoff::restart_loop() {
  skip_ = stretch_ = misses_ = 0;
  rewritten_ = false;
  was_worthwhile(1);
}

bool Backoff::next_iteration() {
  if (!Batch::idle()) {
    Batch::current().note_iteration();
    skip_ = stretch_ = misses_ = 0;
    return rewritten_ = true;
  }
  if (const int skip = skip_; skip > 0) {
    skip_ = skip - 1;
    return false;
  }
  if (!rewritten_) return rewritten_ = true;
  if (was_worthwhile(stretch_ + 1)) {
    stretch_ = misses_ = 0;
    return true;
  }
  if (misses_ == 0) return misses_ = 1;
  skip_ = stretch_ = std::min(4 * stretch_ + 3, kLongestStretch);
  skipped_ = true;
  return rewritten_ = false;
}

bool Backoff::this_iteration() const { return rewritten_ || !Batch::idle(); }

bool Backoff::next_call(bool large) {
  if (was_worthwhile(1) || large) misses_ = 0;
  if (misses_ < kQuickCalls) return misses_ = misses_ + 1;
  skipped_ = true;
  return false;
}

}  // namespace tensormap::fused::python
