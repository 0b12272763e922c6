// Decides whether an iteration of a loop, or a call of a function, runs rewritten or as written.
//
// The rewritten form costs some 30 ns more for each operation, which code on scalars or small
// arrays would feel. So code that fuses nothing, and is quick for its number of operations, runs as
// written. Either answer is correct, provided that nothing is pending when code runs as written; so
// threads may share one without a lock.
#pragma once

#include <atomic>
#include <cstdint>

#include "bindings/fused/batch.h"

namespace tensormap::fused::python {

// The operations that this thread has run rewritten.
inline constinit thread_local uint64_t operations_run = 0;

class Backoff {
 public:
  bool has_skipped() const { return skipped_; }

 protected:
  template <class T>
  struct Relaxed {
    std::atomic<T> value{};
    operator T() const { return value.load(std::memory_order_relaxed); }
    T operator=(T next) {
      value.store(next, std::memory_order_relaxed);
      return next;
    }
  };

  // What has happened since the last look.
  struct Look {
    int64_t nanoseconds;
    bool fused;

    // Whether the rewritten form was of use in so many operations, or cost next to nothing.
    bool is_worthwhile(uint64_t operations) const;
  };
  Look look();

  Relaxed<int> misses_;  // rewritten runs in a row that were not worthwhile
  Relaxed<bool> skipped_;

 private:
  Relaxed<int64_t> time_;
  Relaxed<uint64_t> recorded_;
};

// A quick loop runs as written for longer and longer stretches, with one rewritten iteration
// between them. A stretch ends early if its iterations become slow.
class LoopBackoff : public Backoff {
 public:
  void restart();
  // The usual answer of `next_iteration` in a quick loop, at the least cost. False: ask that.
  bool skips() {
    const int skip = skip_;
    if (skip <= 0 || Batch::pending.load(std::memory_order_relaxed)) return false;
    skip_ = skip - 1;
    return true;
  }
  bool next_iteration();
  bool this_iteration() const { return rewritten_ || !Batch::idle(); }

 private:
  bool begin_rewritten();

  Relaxed<int> stretch_, left_;  // iterations of the stretch: all, and those after the next look
  Relaxed<int> run_, skip_;  // iterations from the last look to the next: all, and those to come
  Relaxed<bool> rewritten_;
  Relaxed<uint64_t> first_operation_, operations_;  // of the last rewritten iteration
};

// A function runs as written while its calls follow each other quickly, and get no large array.
class CallBackoff : public Backoff {
 public:
  explicit CallBackoff(int operations) : operations_(operations) {}

  bool next_call(bool large);

 private:
  const int operations_;  // in its source
};

}  // namespace tensormap::fused::python
