// The native half of tm.Runtime: from `submit` to a finished future.
//
//   submit.cpp     walks the call and hands it to the scheduler
//   execution.cpp  runs it on a worker, and ends it: one path for success, failure and skipping
//   consumers.cpp  gives later tasks what its result and its stores lead to
//   waiting.cpp    waits, Ctrl-C and the end
#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "bindings/calls/bind.h"
#include "bindings/runtime/deferred_release.h"
#include "bindings/runtime/hooks.h"
#include "bindings/runtime/host.h"
#include "bindings/runtime/memory_limit.h"
#include "bindings/runtime/observer.h"
#include "bindings/runtime/spoiled_memory.h"
#include "scheduler/scheduler.h"

namespace tensormap::bindings {

// How long a native wait may last before Python looks for signals.
// Without a GIL, an object that a worker lets go of is freed by the thread that made it, when that
// next runs Python code. So there a thread that waits runs some, and often.
#ifdef Py_GIL_DISABLED
inline constexpr Duration kSignalCheck = std::chrono::milliseconds(2);
#else
inline constexpr Duration kSignalCheck = std::chrono::milliseconds(50);
#endif

// A call that succeeds runs no Python but its own function.
//
// A live task holds its runtime, which holds the engine, and the engine holds the task. So an
// engine outlives its tasks. Nothing Python is called or released under a lock. Everything here
// needs the GIL unless it says otherwise.
class Engine {
 public:
  // The Python objects that it works with; `_runtime/runtime.py` makes them.
  struct Parts {
    nb::object failures, thread_limits, advice;
    nb::object recorder;  // or None
    nb::tuple observers;
  };

  Engine() = default;
  ~Engine();
  void start(const Scheduler::Options& options, uint64_t max_bytes, Parts parts);

  // The engine of a `tm.Runtime`.
  static Engine& of(nb::handle runtime);

  // Raise RuntimeError, naming `operation`, if this thread may not wait, or may not submit.
  void require_waitable(const char* operation) const;
  void require_open(const char* operation) const;

  // submit.cpp. `frozen` is as in Walker::Options.
  void submit(nb::handle runtime, Task& task, PyObject* fn, Arguments arguments,
              nb::handle frozen = {});
  ContextCache contexts;

  // Counts as work for as long as it lives, so that thread limits are in force and stay so.
  class Busy {
   public:
    explicit Busy(Engine& engine);
    ~Busy() { --engine_.submitting_; }

   private:
    Engine& engine_;
  };

  // execution.cpp
  static Job job_for(Task& task);
  bool has_observers() const { return !observers_.empty(); }
  bool records() const { return !parts_.recorder.is_none(); }
  void resume(Task& task) { scheduler().resume(task.id); }

  // waiting.cpp. Ctrl-C in a wait cancels the tasks that have not started.
  bool wait_for(Task& task, std::optional<double> seconds);
  bool wait_for_all_before(TaskId end, std::optional<double> seconds);
  void wait_until_idle();  // for all so far, and the observers are told
  // For the tasks below `end` that conflict with a value, taken as InOut unless it is marked.
  bool wait_for_users(nb::handle value, TaskId end, std::optional<double> seconds);
  std::optional<TaskId> cause_for(nb::handle value, TaskId end);
  void check_signals();
  void cancel_all();
  bool rest_if_idle();
  void forgive(std::optional<TaskId> cause, TaskId from);
  void stop();
  void keep_until_stopped(nb::handle object) { kept_.add(object); }
  void stop_keeping(nb::handle object) { kept_.discard(object); }

  Scheduler& scheduler();
  uint64_t submitted() const { return submitted_; }
  bool running() const { return threads_ && !stopped_ && !threads_->scheduler.forked(); }

  const uint64_t serial = ++last_serial_;  // unlike an address, never used again
  std::atomic<bool> closed{false};
  std::atomic<Duration::rep> window_wait{0};
  Duration bytes_wait() const { return memory_.waited(); }

 private:
  struct Threads {
    Threads(Engine& engine, const Scheduler::Options& options);
    PythonHost host;
    DeferredRelease deferred;
    Scheduler scheduler;
  };

  // What the scheduler must know of a call, besides its job.
  struct Needs {
    void clear();

    std::vector<Access> accesses;
    std::vector<TaskId> after;
    std::vector<Source> sources;
    std::vector<std::pair<Task*, ConsumerLink>> links;  // for each producer's list
  };

  // submit.cpp
  bool walk(Task& task, PyObject* fn, Arguments arguments, nb::handle frozen, Needs& needs);
  void advise(Task& task);
  bool enqueue(nb::handle runtime, Task& task, Needs& needs);
  void enqueue_fold(Task& task, std::span<const Access> accesses);
  void wait_for_room();
  void wait_for_bytes(const Task& task);
  void link(nb::handle runtime, Task& task, Needs& needs);
  void unlink(Task& task);
  std::vector<nb::object> live();  // newest first

  // consumers.cpp
  bool find_sources(Task& task, Reach& reach, Walker& walker, Needs& needs);
  void look_at_future(Task& task, Reach& reach, size_t index, Walker& walker, Needs& needs);
  void add_writers(Task& task, const Reach& reach);
  void tell_consumers(Task& producer);
  bool gain(Task& producer, const ConsumerLink& link, Gain& gain);

  // execution.cpp
  static Outcome run_python(void* task, const Turn& turn);
  static Outcome run_native(void* task, const Turn& turn);
  static Outcome run_fold(void* task, const Turn& turn);
  void apply_thread_limits();
  Outcome execute(Task& task, const Turn& turn);
  bool must_wait(Task& task);
  TaskId newest_needed() const;
  void resume_producer();
  nb::object failure_of(std::optional<TaskId> cause);
  nb::object cause_of_skipping(Task& task, const Turn& turn);
  nb::object run(Task& task, const Turn& turn);
  void end(Task& task, State state, nb::object outcome);
  void spoil(Task& task, TaskId id, State state, nb::object outcome);
  void publish(Task& task);

  // waiting.cpp
  template <class Wait>
  bool block(std::optional<double> seconds, Wait wait);
  bool accesses_of(nb::handle value, TaskId end, std::vector<Access>& accesses);

  static inline std::atomic<uint64_t> last_serial_{0};
  const NestingGuard nesting_;
  Parts parts_;
  std::vector<Observer*> observers_;
  std::vector<std::unique_ptr<Observer>> python_observers_;
  bool python_lane_only_ = false, takes_turns_ = false;
  std::atomic<bool> stopped_{false};
  std::unique_ptr<Threads> threads_;
  MemoryLimit memory_;
  SpoiledMemory spoiled_;
  nb::set kept_;

  // Thread limits: in force from the first task until the engine is found idle.
  std::atomic<int> submitting_{0};
  std::atomic<bool> limited_{false};
  std::atomic<Py_ssize_t> modules_seen_{0};
  std::atomic<unsigned> limits_version_{0};  // when it changes, workers apply the limits again

  std::atomic<int> folds_to_submit_{0};
  std::atomic<uint64_t> submitted_{0};

  SpinLock live_lock_;  // guards these, and each task's `consumers` and `gained`
  Task *oldest_ = nullptr, *newest_ = nullptr;
  std::unordered_map<const void*, unsigned> advised_;  // calls so far, by the code that submits
};

// The accesses of the arrays that a call reduces into.
std::vector<Access> fold_accesses(const Call& call);

void bind_engine(nb::module_ module);
void bind_captured_tasks(nb::module_ module);
void bind_mutex(nb::module_ module);

}  // namespace tensormap::bindings
