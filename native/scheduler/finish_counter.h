// Counts finished tasks without a cache line that all workers write.
#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <vector>

#include "scheduler/signal.h"

namespace tensormap {

class FinishCounter {
 public:
  explicit FinishCounter(size_t parts) : parts_(std::bit_ceil(parts)) {}

  // Any `thread` number will do; two that differ seldom share a part.
  void add(size_t thread) {
    Part& part = parts_[thread & (parts_.size() - 1)];
    if (++part.count < part.alarm) return;
    part.alarm = UINT64_MAX;
    ++alarms_;
    rang_.notify();
  }

  uint64_t total() const {
    uint64_t sum = 0;
    for (const Part& part : parts_) sum += part.count;
    return sum;
  }

  // Returns when the total reaches `goal`, or sooner: when one part has done its share of that.
  void wait_towards(uint64_t goal, Duration timeout) {
    const uint64_t alarms = alarms_, before = total();
    if (before >= goal) return;
    const uint64_t share = std::max<uint64_t>((goal - before) / (parts_.size() + 1), 1);
    for (Part& part : parts_) {
      const uint64_t wanted = part.count + share;
      uint64_t alarm = part.alarm;
      while (wanted < alarm && !part.alarm.compare_exchange_weak(alarm, wanted)) continue;
    }
    // A task that finished before its part's alarm was set shows in the total.
    if (total() - before < share) rang_.wait(timeout, [&] { return alarms_ != alarms; });
  }

 private:
  struct alignas(64) Part {
    std::atomic<uint64_t> count{0}, alarm{UINT64_MAX};
  };

  std::vector<Part> parts_;
  alignas(64) std::atomic<uint64_t> alarms_{0};
  Signal rang_;
};

}  // namespace tensormap
