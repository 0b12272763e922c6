// The log behind Runtime(record=True): raw facts, cheap to write. Python makes sense of them later.
#pragma once

#include <deque>
#include <span>
#include <vector>

#include "bindings/runtime/allocations.h"
#include "bindings/runtime/task.h"
#include "platform/clock.h"
#include "scheduler/spin_lock.h"

namespace tensormap::bindings {

// The worker writes the run's facts and then `state`; nobody reads them while that is pending.
struct Record {
  void begin(int worker_index, bool measure_cpu);
  void end(State final_state);

  uint32_t call = 0;  // index of its description
  std::atomic<State> state{State::pending};
  int16_t worker = -1;
  Instant submitted, started, ended;
  Duration cpu{-1};
};

// Loops repeat their calls, so a call's description is stored once: its function, line, and the
// layout and mode of each argument, as words. Record i is that of task i.
class Recorder {
 public:
  explicit Recorder(size_t limit) : limit_(limit) {}

  // False if a plain call needs the general path to be described.
  static bool can_describe(const Call& call);

  // With the GIL and no lock. `general` is Python's description, or None for a plain call.
  uint32_t describe(const Task& task, nb::handle general);

  // Under the scheduler's submit lock. Null past the limit.
  Record* add(uint32_t call, Instant now);

  bool full() const { return full_.load(std::memory_order_relaxed); }

  // (allocation, layout as bytes) of a view. The layout is None if words cannot describe it.
  nb::tuple note(nb::handle view);

  // (descriptions, records, a phantom of each allocation), in the form that describe.py reads.
  nb::tuple snapshot();

 private:
  struct Description {
    nb::object callee;  // a code object, a function without one, or Python's description
    nb::object name, kwnames;
    CallSite site;
    size_t start, length;  // in `words_`
    uint32_t index;
    Description* next;  // the call that came after this one last time
  };

#ifdef Py_GIL_DISABLED
  using Lock = SpinLock;
#else
  using Lock = nb::ft_mutex;  // does nothing: every caller holds the GIL
#endif
  static constexpr int kRecentBits = 14;

  static nb::object unpack(const Description& description, const int64_t* words);

  const size_t limit_;
  const Instant origin_ = Clock::now();
  Allocations allocations_;
  std::atomic<bool> full_{false};
  Lock lock_;  // guards the rest; no Python object is made or freed under it
  std::deque<Record> records_;
  std::deque<Description> descriptions_;
  std::vector<int64_t> words_;
  std::vector<Description*> recent_{size_t{1} << kRecentBits};  // by hash
  Description* last_ = nullptr;
};

void bind_recorder(nb::module_ module);

}  // namespace tensormap::bindings
