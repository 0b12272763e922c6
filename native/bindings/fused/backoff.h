// Decides whether an iteration of a loop, or a call of a function, runs rewritten or as written.
//
// The rewritten form costs some 30 ns more for each operation, which a loop over scalars or small
// arrays would feel. So a loop whose iterations are quick, and fuse nothing, runs as written for
// longer and longer stretches. Either answer is correct, provided that nothing is pending when code
// runs as written; so threads may share one without a lock.
#pragma once

#include <atomic>
#include <cstdint>

#include "bindings/fused/batch.h"

namespace tensormap::fused::python {

class Backoff {
 public:
  explicit Backoff(int operations);

  void restart_loop();
  // The usual answer of `next_iteration` in a quick loop, at the least cost. False: ask that.
  bool skips() {
    const int skip = skip_;
    if (skip <= 0 || Batch::pending.load(std::memory_order_relaxed)) return false;
    skip_ = skip - 1;
    return true;
  }
  bool next_iteration();
  bool this_iteration() const;
  bool next_call(bool large);

  bool has_skipped() const { return skipped_; }

 private:
  template <class T>
  struct Relaxed {
    std::atomic<T> value{};
    operator T() const { return value.load(std::memory_order_relaxed); }
    T operator=(T next) {
      value.store(next, std::memory_order_relaxed);
      return next;
    }
  };

  // Whether anything was fused since the last time, or the `count` runs since then were slow.
  bool was_worthwhile(int count);

  const int64_t slow_;  // nanoseconds, from which the rewritten form's cost is lost in a run
  Relaxed<int> skip_, stretch_, misses_;
  Relaxed<bool> rewritten_, skipped_;
  Relaxed<int64_t> time_;
  Relaxed<uint64_t> recorded_;
};

}  // namespace tensormap::fused::python
