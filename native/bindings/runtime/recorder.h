// The log behind Runtime(record=True) and tm.capture: raw facts, cheap to write. Python makes sense
// of them later, in `_runtime/recording.py`.
#pragma once

#include <deque>
#include <span>
#include <vector>

#include "bindings/calls/objects.h"
#include "bindings/runtime/allocations.h"
#include "bindings/runtime/observer.h"
#include "platform/clock.h"

namespace tensormap::bindings {

// The worker writes the run's facts and then `state`; nobody reads them while that is pending.
struct Record {
  uint32_t call = 0;  // index of its description
  std::atomic<State> state{State::pending};
  int16_t worker = -1;
  uint16_t width = 1;
  Instant submitted, started, ended;
  Duration cpu{-1};
};

// Loops repeat their calls, so a call's description is stored once: its function, line, and the
// layout and mode of all that it touches, as words. Record i is that of the task with number i.
class Recorder final : public Observer {
 public:
  // `layout_of(view)` gives a logical tensor, `describe_error(error)` a failure's text, and
  // `on_full()` is called for the first task past the limit.
  Recorder(size_t limit, nb::object layout_of, nb::object describe_error, nb::object on_full);

  void submitting(Task& task) override;
  void accepted(Task& task) override;
  void gained(Task& task, const Reach& reach) override;
  void started(Task& task, int worker, bool parallel) override;
  void ended(Task& task) override;
  void changed_outcome(Task& task) override;

  // A task that is not run, and that takes the futures of the records `futures`.
  void add_captured(Task& task, std::span<const uint64_t> futures);

  size_t size();
  nb::tuple snapshot();

 private:
  struct Description {
    nb::object name;
    CallSite site;
    bool native;
    int32_t priority;
    size_t start, length;  // in `words_`
    // For each touch its name, followed by its layout where words cannot give that.
    std::vector<nb::object> objects;
    uint32_t index;
    Description* next;  // the call that came after this one last time
  };
  using Pairs = std::vector<std::pair<uint64_t, uint64_t>>;

  static constexpr int kRecentBits = 14;

  uint32_t describe(const Task& task, const Reach& reach);
  bool write_touches(const Reach& reach, std::vector<int64_t>& words);
  Description* find(std::span<const int64_t> key, Description**& recent);
  Record& add(uint32_t call);
  static nb::object unpack(const Description& description, const int64_t* words);

  const size_t limit_;
  const nb::object layout_of_, describe_error_, on_full_;
  const Instant origin_ = Clock::now();
  Allocations allocations_;
  std::atomic<bool> full_{false}, said_full_{false};
  nb::dict errors_;  // by record: what a failed task raised
  TableLock lock_;   // guards the rest
  std::deque<Record> records_;
  std::deque<Description> descriptions_;
  std::vector<int64_t> words_;
  std::vector<Description*> recent_{size_t{1} << kRecentBits};  // by hash
  Description* last_ = nullptr;
  // Pairs of a record and: a record whose future it takes; a description of what it gained; the
  // record that it was skipped for.
  Pairs futures_, gains_, causes_;
};

void bind_recorder(nb::module_ module);

}  // namespace tensormap::bindings
