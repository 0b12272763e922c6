// The submitting side of the engine.
#include <stdexcept>
#include <string>

#include "bindings/layout/views.h"
#include "bindings/runtime/engine.h"
#include "bindings/runtime/recorder.h"

namespace tensormap::bindings {
namespace {

// Advice is given by Python code, so it looks only at the first calls from each line.
constexpr unsigned kAdvisedCalls = 16;
constexpr uint64_t kTurnCheck = 4;
constexpr size_t kMostSpareAccesses = 1024;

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
    : host([&engine] { engine.apply_thread_limits(); }),
      deferred([&engine](Task& task) {
        engine.memory_.release(task);
        engine.unlink(task);
      }),
      scheduler(without_gil([&] { return Scheduler(options, &host); })) {}

void Engine::start(const Scheduler::Options& options, uint64_t max_bytes, Parts parts) {
  if (threads_) refuse("Runtime", "it has been started already");
  parts_ = std::move(parts);
  if (!parts_.recorder.is_none()) observers_.push_back(&nb::cast<Recorder&>(parts_.recorder));
  for (const nb::handle each : parts_.observers) {
    observers_.push_back(python_observers_.emplace_back(python_observer(nb::borrow(each))).get());
  }
  for (const Observer* observer : observers_) python_lane_only_ |= observer->needs_gil();
  memory_.set_limit(max_bytes, options.window);
  threads_ = std::make_unique<Threads>(*this, options);
  takes_turns_ = threads_->host.exclusive();
  without_gil([&] { threads_->host.wait_until_started(scheduler().workers()); });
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
  if (!nesting_.reachable()) {
    refuse(operation,
           "a task or its callback cannot submit to a runtime or wait for one, which could "
           "deadlock; call the function directly, or pass the future as an argument");
  }
}

void Engine::require_open(const char* operation) const {
  require_waitable(operation);
  if (closed || !threads_) refuse(operation, "the runtime is closed");
}

Engine::Busy::Busy(Engine& engine) : engine_(engine) {
  ++engine.submitting_;
  const Py_ssize_t modules = module_count();
  if (engine.limited_ && modules == engine.modules_seen_.load(std::memory_order_relaxed)) return;
  try {
    engine.parts_.thread_limits.attr("busy")();
  } catch (...) {
    --engine.submitting_;
    throw;
  }
  engine.modules_seen_ = modules;
  engine.limited_ = true;
  ++engine.limits_version_;
}

void Engine::Needs::clear() {
  accesses.clear();
  after.clear();
  sources.clear();
  links.clear();
}

void Engine::submit(nb::handle runtime, Task& task, PyObject* fn, Arguments arguments,
                    nb::handle frozen) {
  const Busy busy(*this);
  threads_->deferred.sweep();
  // Tasks that are too short to be shared are too short to read the clock for each.
  if (takes_turns_ && (submitted() % kTurnCheck == 0 || scheduler().parallel(Lane::python)) &&
      scheduler().should_give_way(Clock::now())) {
    without_gil([&] { scheduler().give_way(); });
  }
  // Taken, not borrowed: a signal handler or a finalizer may submit in the midst of this call.
  static thread_local std::unique_ptr<Needs> spare;
  std::unique_ptr<Needs> taken = spare ? std::move(spare) : std::make_unique<Needs>();
  Needs& needs = *taken;
  task.engine = this;
  task.engine_serial = serial;
  if (python_lane_only_) task.held.observers = parts_.observers;
  nb::object record;
  bool runs_alone = false;
  // The walk is repeated if a task that it took for unfinished has finished before this one is in.
  for (bool first = true;;) {
    if (!walk(task, fn, arguments, frozen, needs)) continue;
    const Reach& reach = task.held.work->call.reach;
    if (reach.limit != Reach::Limit::none && !std::exchange(runs_alone, true)) {
      runtime_hooks.limit_met(nb::handle(task.object()), limit_to_python(reach), false);
      wait_until_idle();
      continue;
    }
    if (std::exchange(first, false) && (reach.writes_unmarked || !needs.links.empty()))
      advise(task);
    if (python_lane_only_) record = task.record();
    if (enqueue(runtime, task, needs)) break;
  }
  needs.clear();
  if (needs.accesses.capacity() <= kMostSpareAccesses) spare = std::move(taken);
  for (Observer* observer : observers_) observer->submitted(task, record);
  if (runs_alone) wait_until_idle();
}

// Gives the task its call, and fills `needs`. False if that must be done again.
bool Engine::walk(Task& task, PyObject* fn, Arguments arguments, nb::handle frozen, Needs& needs) {
  Call& call = task.held.work->call;
  for (bool copies = true;; copies = false) {
    // Until the new call has them, so that none of its arrays looks like a copy that nobody holds.
    std::optional<Call> earlier;
    if (call.fn.is_valid()) {
      earlier = task.take_call();
      needs.clear();
    }
    Walker walker(call, call.reach, needs.accesses,
                  {.runtime = serial, .copies = copies, .frozen = frozen});
    bind_call(fn, arguments, call, walker, false);
    if (!call.reach.late.empty() && !find_sources(task, call.reach, walker, needs)) return false;
    walker.finish();
    if (copies_what_it_writes(call)) continue;
    if (call.reach.on_device >= 0) runtime_hooks.refuse_device(to_python(call), "submit");
    task.prepare();
    if (python_lane_only_) task.lane = Lane::python;
    return true;
  }
}

void Engine::advise(Task& task) {
  const Reach& reach = task.held.work->call.reach;
  const auto is_future = [](const Late& late) { return late.of == Late::Of::future; };
  if (!reach.writes_unmarked && std::ranges::all_of(reach.late, is_future)) return;
  const CallSite& site = task.held.site;
  std::unique_lock guard(live_lock_);
  unsigned& calls = advised_[reinterpret_cast<char*>(site.code.ptr()) + site.instruction];
  if (calls == kAdvisedCalls) return;
  ++calls;
  guard.unlock();
  parts_.advice(nb::handle(task.object()));
}

// False, with nothing changed, if one of the task's sources has ended meanwhile.
bool Engine::enqueue(nb::handle runtime, Task& task, Needs& needs) {
  Work& work = *task.held.work;
  Job job = job_for(task);
  if (work.call.threads.is_valid()) {
    const nb::object widened = parts_.thread_limits.attr("widen")(work.call.threads);
    task.width = job.width = nb::cast<uint16_t>(widened[0]);
    work.widened = widened[1].is_none() ? nb::object() : widened[1];
  }
  if (task.lane == Lane::native) threads_->deferred.start();
  if (memory_.may_be_over()) wait_for_bytes(task);
  for (Observer* observer : observers_) observer->submitting(task);
  const bool folds = work.call.reductions.is_valid();
  const std::vector<Access> fold = folds ? fold_accesses(work.call) : std::vector<Access>();
  const auto accepted = [&](TaskId id) {
    task.id = task.last_id = id;
    task.awaits_fold = folds;
    link(runtime, task, needs);
    if (folds) ++folds_to_submit_;
  };
  for (;;) {
    const Submitted submitted =
        scheduler().try_submit(job, needs.accesses, needs.after, needs.sources, accepted);
    if (submitted == Submitted::stale) return false;
    if (submitted == Submitted::accepted) break;
    wait_for_room();
  }
  if (folds) enqueue_fold(task, fold);
  return true;
}

// A task with reductions is two jobs: its function, and then the fold into each target, which alone
// has the targets among its accesses. Once the first is in, nothing may keep the second out.
void Engine::enqueue_fold(Task& task, std::span<const Access> accesses) {
  const Job job{run_fold, &task, Lane::python, INT32_MAX};
  const auto accepted = [&](TaskId id) {
    std::lock_guard guard(live_lock_);
    task.last_id = id;
    task.awaits_fold = false;
  };
  while (scheduler().try_submit(job, accesses, {&task.id, 1}, {}, accepted) !=
         Submitted::accepted) {
    report_errors([&] {
      for (Observer* observer : observers_) observer->waiting_for_room();
    });
    without_gil([&] { scheduler().wait_for_room(kSignalCheck); });
  }
  --folds_to_submit_;
}

void Engine::wait_for_room() {
  require_open("submit");
  for (Observer* observer : observers_) observer->waiting_for_room();
  const Instant start = Clock::now();
  without_gil([&] { scheduler().wait_for_room(kSignalCheck); });
  window_wait += (Clock::now() - start).count();
  threads_->deferred.sweep();
  check_signals();
}

void Engine::wait_for_bytes(const Task& task) {
  while (memory_.is_over(memory_.new_bytes(task), [&] { return live(); })) {
    require_open("submit");
    for (Observer* observer : observers_) observer->waiting_for_room();
    memory_.wait_for_release(kSignalCheck);
    check_signals();
  }
}

// Under the scheduler's lock.
void Engine::link(nb::handle runtime, Task& task, Needs& needs) {
  Py_INCREF(task.object());
  hide_from_collector(task.object());
  Work& work = *task.held.work;
  if (!work.call.has_placeholders && work.call.reach.names.empty() && !task.kept) {
    hide_from_collector(work.call.args.ptr());
  }
  task.linked = true;
  task.number = submitted_.load(std::memory_order_relaxed);
  submitted_.store(task.number + 1, std::memory_order_relaxed);
  task.held.runtime = nb::borrow(runtime);
  for (Observer* observer : observers_) observer->accepted(task);
  add_writers(task, work.call.reach);
  memory_.charge(task, work.call.reach);

  std::lock_guard guard(live_lock_);
  for (auto& [producer, link] : needs.links) {
    link.reach = &work.call.reach;
    const Late& late = link.reach->late[link.late];
    if (late.of == Late::Of::future && late.context.mode != Mode::in) {
      producer->held.work->last_writing_consumer = task.id;
    }
    producer->held.work->consumers.push_back(std::move(link));
  }
  task.older = newest_;
  task.newer = nullptr;
  (newest_ ? newest_->newer : oldest_) = &task;
  newest_ = &task;
}

// Undoes `link`. The last reference to the runtime may go here, but its finalizer closes it on
// another thread, which waits for this one.
void Engine::unlink(Task& task) {
  nb::object runtime;
  {
    nb::ft_object_guard guard(task.object());
    runtime = std::move(task.held.runtime);
  }
  live_lock_.lock();
  (task.older ? task.older->newer : oldest_) = task.newer;
  (task.newer ? task.newer->older : newest_) = task.older;
  live_lock_.unlock();
  if (memory_.has_parked()) resume_producer();
  if (!PyObject_GC_IsTracked(task.object())) PyObject_GC_Track(task.object());
  Py_DECREF(task.object());
}

std::vector<nb::object> Engine::live() {
  std::vector<nb::object> tasks;
  std::lock_guard guard(live_lock_);
  for (Task* task = newest_; task; task = task->older) tasks.push_back(nb::borrow(task->object()));
  return tasks;
}

std::vector<Access> fold_accesses(const Call& call) {
  std::vector<Access> accesses;
  for (const Touch& touch : call.reach.touches) {
    if (touch.mode == Mode::reduce) append_accesses(touch.value.ptr(), true, accesses);
  }
  return accesses;
}

}  // namespace tensormap::bindings
