// The submitting side of the engine.
#include "bindings/runtime/engine.h"

#include <stdexcept>
#include <string>

#include "bindings/runtime/ambient.h"
#include "bindings/runtime/plain_call.h"

namespace tensormap::bindings {
namespace {

constexpr Duration kSignalCheck = std::chrono::milliseconds(50);

// What a live task holds is not garbage, and scanning it took a fifth of an empty task's time.
// Without a GIL the flag cannot be changed safely, and the collector has no young generation.
void hide_from_collector([[maybe_unused]] PyObject* object) {
#ifndef Py_GIL_DISABLED
  PyObject_GC_UnTrack(object);
#endif
}

[[noreturn]] void refuse(const char* operation, const char* cause) {
  throw std::runtime_error(std::string(operation) + ": " + cause);
}

}  // namespace

Engine::Threads::Threads(Engine& engine, const Scheduler::Options& options)
    : host([&engine] { engine.greet_worker(); }),
      janitor([&engine](Task& task) {
        task.release_call();
        engine.release(task);
      }),
      scheduler(without_gil([&] { return Scheduler(options, &host); })) {}

void Engine::start(const Scheduler::Options& options, Recorder* recorder, bool checking) {
  if (threads_) refuse("Runtime", "it has been started already");
  self_ = nb::find(this);
  recorder_ = recorder;
  checking_ = checking;
  threads_ = std::make_unique<Threads>(*this, options);
  takes_turns_ = threads_->host.exclusive();
  without_gil([&] { threads_->host.wait_until_started(scheduler().workers()); });
}

void Engine::stop() {
  closed = true;
  without_gil([&] {
    scheduler().stop();
    janitor().stop();
  });
  janitor().sweep_all();
  contexts_.clear();
  stopped_ = true;
}

Engine::~Engine() {
  // After a fork, or once the interpreter is shutting down, the threads cannot be joined.
  if (!stopped_) static_cast<void>(threads_.release());
}

Scheduler& Engine::scheduler() {
  if (!threads_) refuse("Runtime", "__init__ has not run");
  return threads_->scheduler;
}

void Engine::require_waitable(const char* operation) const {
  if (threads_ && threads_->scheduler.forked()) {
    refuse(operation,
           "this runtime was made before a fork, and its workers stayed in the parent process; "
           "make a new Runtime in the child");
  }
  if (!home_.reachable()) {
    refuse(operation,
           "a task or its callback cannot submit to a runtime or wait for one, which could "
           "deadlock; call the function directly, or pass the future as an argument");
  }
}

void Engine::require_open(const char* operation) const {
  require_waitable(operation);
  if (closed || !threads_) refuse(operation, "the runtime is closed");
}

nb::object Engine::submit_plain(PyObject* const* args, size_t positional, PyObject* kwnames) {
  require_open("submit");
  // Taken, not borrowed: a signal handler or a finalizer may submit in the midst of this call.
  static thread_local std::vector<Access> spare;
  std::vector<Access> accesses = std::move(spare);
  accesses.clear();
  Call call;
  nb::object task;
  if (!checking_ && read_plain_call(args, positional, kwnames, call, accesses) &&
      (!recorder_ || Recorder::can_describe(call))) {
    call.context = contexts_.get();
    hide_from_collector(call.args.ptr());
    task = Task::create(std::move(call), true);
    enqueue(Task::of(task.ptr()), accesses, {}, nb::none());
  }
  spare = std::move(accesses);
  return task;
}

void Engine::wake_pools() {
  const Py_ssize_t modules = module_count();
  if (pools_limited && modules == modules_seen_) return;
  self_.attr("_on_busy")();
  modules_seen_ = modules;
}

void Engine::enqueue(Task& task, std::span<const Access> accesses, std::span<const TaskId> after,
                     nb::handle description) {
  Scheduler& tasks = scheduler();
  wake_pools();
  janitor().sweep();
  if (task.held.call.native) janitor().start();
  const bool recording = recorder_ && !recorder_->full();
  if (recorder_ && !recording && !said_full_.exchange(true)) self_.attr("_on_recording_full")();
  const uint32_t described = recording ? recorder_->describe(task, description) : 0;
  Instant now = Clock::now();
  if (takes_turns_ && tasks.should_give_way(now)) {
    without_gil([&] { tasks.give_way(); });
    now = Clock::now();
  }
  const auto accepted = [&](TaskId id) {
    if (recording) task.record = recorder_->add(described, now);
    task.id = id;
    link(task);
  };
  while (tasks.try_submit(job_for(task), accesses, after, {}, accepted) != Submitted::accepted) {
    wait_for_room();
    const Instant blocked = std::exchange(now, Clock::now());
    window_wait += (now - blocked).count();
  }
}

void Engine::wait_for_room() {
  require_open("submit");
  without_gil([&] { scheduler().wait_for_room(kSignalCheck); });
  janitor().sweep();
  if (PyErr_CheckSignals() == 0) return;
  const nb::python_error error;
  if (error.matches(PyExc_KeyboardInterrupt)) self_.attr("_on_interrupt")();
  throw error;
}

void Engine::link(Task& task) {
  Py_INCREF(task.object());
  hide_from_collector(task.object());
  task.engine = this;
  task.engine_serial = serial;
  task.linked = true;
  task.held.runtime = nb::borrow(self_);
  std::lock_guard guard(live_lock_);
  task.older = newest_;
  task.newer = nullptr;
  (newest_ ? newest_->newer : oldest_) = &task;
  newest_ = &task;
}

// Undoes `link`. The last reference to the runtime may go here, but its finalizer closes it on
// another thread, which waits for this one.
void Engine::release(Task& task) {
  nb::object runtime;
  {
    nb::ft_object_guard guard(task.object());
    runtime = std::move(task.held.runtime);
  }
  live_lock_.lock();
  (task.older ? task.older->newer : oldest_) = task.newer;
  (task.newer ? task.newer->older : newest_) = task.older;
  live_lock_.unlock();
  if (!PyObject_GC_IsTracked(task.object())) PyObject_GC_Track(task.object());
  Py_DECREF(task.object());
}

nb::list Engine::live(TaskId begin, TaskId end) {
  std::vector<nb::object> tasks;
  std::unique_lock guard(live_lock_);
  for (Task* task = newest_; task && task->id >= begin; task = task->older) {
    if (task->id < end) tasks.push_back(nb::borrow(task->object()));
  }
  guard.unlock();
  nb::list list;
  for (const nb::object& task : tasks) list.append(task);
  return list;
}

}  // namespace tensormap::bindings
