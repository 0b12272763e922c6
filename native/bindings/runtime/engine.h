// The native half of tm.Runtime, which derives from it: from `submit` to a finished future.
#pragma once

#include <memory>
#include <vector>

#include "bindings/runtime/ambient.h"
#include "bindings/runtime/host.h"
#include "bindings/runtime/janitor.h"
#include "bindings/runtime/recorder.h"
#include "bindings/runtime/task.h"
#include "scheduler/scheduler.h"

namespace tensormap::bindings {

// A plain call that succeeds runs no Python but its own function. For everything rarer the engine
// calls methods of the subclass, which are named _on_... and described there.
//
// A live task holds the Python object of its engine, and the engine holds the task, so an engine
// outlives its tasks. Nothing Python is called or released under a lock.
class Engine {
 public:
  // With the GIL, as is everything here unless it says otherwise.
  Engine() = default;
  void start(const Scheduler::Options& options, Recorder* recorder, bool checking);
  void stop();
  ~Engine();

  // Raise RuntimeError, naming `operation`, if this thread may not wait, or may not submit.
  void require_waitable(const char* operation) const;
  void require_open(const char* operation) const;

  // engine.cpp
  nb::object submit_plain(PyObject* const* args, size_t positional, PyObject* kwnames);
  void enqueue(Task& task, std::span<const Access> accesses, std::span<const TaskId> after,
               nb::handle description);
  void wait_for_room();
  nb::list live(TaskId begin, TaskId end);  // newest first

  // execution.cpp
  static Job job_for(Task& task);

  Scheduler& scheduler();
  Janitor& janitor() { return threads_->janitor; }
  void wake_pools();

  const uint64_t serial = ++last_serial_;  // unlike an address, never used again
  std::atomic<bool> closed{false};
  std::atomic<bool> gated{false};          // every task goes by _on_ready and _on_finished
  std::atomic<bool> pools_limited{false};  // if not, the next submit calls _on_busy
  std::atomic<unsigned> pools_version{0};  // when it changes, workers call _on_worker again
  std::atomic<Duration::rep> window_wait{0};

 private:
  struct Threads {
    Threads(Engine& engine, const Scheduler::Options& options);
    PythonHost host;
    Janitor janitor;
    Scheduler scheduler;
  };

  void link(Task& task);
  void release(Task& task);

  static Outcome run_python(void* task, const Turn&);
  static Outcome run_native(void* task, const Turn&);
  void greet_worker();
  Outcome execute(Task& task);
  void run(Task& task);
  void conclude(Task& task, State state, nb::object outcome);
  void begin_record(Task& task, Lane lane);

  static inline std::atomic<uint64_t> last_serial_{0};
  nb::handle self_;
  const Home home_;
  Recorder* recorder_ = nullptr;  // the subclass holds it
  bool checking_ = false, takes_turns_ = false, stopped_ = false;
  std::atomic<bool> said_full_{false};
  std::atomic<Py_ssize_t> modules_seen_{0};
  std::unique_ptr<Threads> threads_;
  ContextCache contexts_;

  SpinLock live_lock_;
  Task *oldest_ = nullptr, *newest_ = nullptr;
};

void bind_engine(nb::module_ module);
void bind_replay(nb::module_ module);

}  // namespace tensormap::bindings
