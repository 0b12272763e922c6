// Which cores wait at which barrier. It has no lock and no pointer, so it serves cores that are
// threads and cores that are processes. Its owner wakes the waiting cores after each change.
#pragma once

#include <bit>
#include <cstdint>

namespace tensormap::kernels {

// A deadlock is plain to see: every core that has not finished is waiting. They are then released.
class Barriers {
 public:
  static constexpr int kCores = 32;

  // Cores meet if they name equal barriers.
  struct Barrier {
    int64_t id;
    int cores;
    bool operator==(const Barrier&) const = default;
  };

  explicit Barriers(uint32_t mask) : running_(mask) {}

  void arrive(int core, Barrier barrier) {
    barriers_[core] = barrier;
    waiting_ |= 1u << core;
    stranded_ &= ~(1u << core);
    uint32_t here = 0;
    for (int other = 0; other < kCores; ++other) {
      if (barriers_[other] == barrier) here |= waiting_ & 1u << other;
    }
    if (std::popcount(here) >= barrier.cores) waiting_ &= ~here;
    break_deadlock();
  }

  void finish(int core) {
    running_ &= ~(1u << core);
    break_deadlock();
  }

  bool waiting(int core) const { return waiting_ >> core & 1; }
  bool stranded(int core) const { return stranded_ >> core & 1; }  // at its last barrier
  bool deadlocked() const { return deadlocked_; }                  // ever

 private:
  void break_deadlock() {
    if (!waiting_ || waiting_ != running_) return;
    deadlocked_ = true;
    stranded_ |= waiting_;
    waiting_ = 0;
  }

  uint32_t running_, waiting_ = 0, stranded_ = 0;  // sets of cores
  bool deadlocked_ = false;
  Barrier barriers_[kCores] = {};  // where each waiting core is
};

}  // namespace tensormap::kernels
