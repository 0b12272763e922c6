// The engine's waits, Ctrl-C and its end.
#include <algorithm>

#include "bindings/calls/tables.h"
#include "bindings/runtime/engine.h"

namespace tensormap::bindings {

// Calls `wait(slice)` without the GIL until it returns true. False if the time ran out first.
template <class Wait>
bool Engine::block(std::optional<double> seconds, Wait wait) {
  constexpr double kLongest = 1e9;
  const Instant deadline =
      Clock::now() + duration_of(std::min(seconds.value_or(kLongest), kLongest));
  for (;;) {
    const Duration left = std::max(deadline - Clock::now(), Duration::zero());
    const bool done = without_gil([&] { return wait(std::min(left, kSignalCheck)); });
    threads_->deferred.sweep_all();
    if (done) return true;
    check_signals();
    if (Clock::now() >= deadline) return false;
  }
}

void Engine::check_signals() {
#ifdef Py_GIL_DISABLED
  if (nb::steal(PyObject_CallNoArgs(runtime_hooks.pass.ptr())).is_valid()) return;
#else
  if (PyErr_CheckSignals() == 0) return;
#endif
  const nb::python_error error;
  if (error.matches(PyExc_KeyboardInterrupt)) cancel_all();
  throw error;
}

// Newest first, so that no task starts whose predecessor was cancelled.
void Engine::cancel_all() {
  if (!threads_ || scheduler().forked()) return;
  for (const nb::object& each : live()) {
    Task::of(each).abandoned = true;
    Task::of(each).cancel();
  }
}

bool Engine::wait_for(Task& task, std::optional<double> seconds) {
  if (!task.finished()) {
    require_waitable("result");
    const TaskId id = task.last_id;
    return block(seconds, [&](Duration slice) {
      return scheduler().wait_for(id, slice) || task.finished();
    });
  }
  if (!scheduler().forked()) threads_->deferred.sweep_all();
  return true;
}

bool Engine::wait_for_all_before(TaskId end, std::optional<double> seconds) {
  return block(seconds,
               [&](Duration slice) { return scheduler().wait_for_all_before(end, slice); });
}

void Engine::wait_until_idle() {
  for (Observer* observer : observers_) observer->waiting_for_all();
  wait_for_all_before(scheduler().next_id(), std::nullopt);
}

// False if the value holds more than can be known yet, or than the walk may look at.
bool Engine::accesses_of(nb::handle value, TaskId end, std::vector<Access>& accesses) {
  Call call;
  call.hints = CodeRule::kTakesResults;
  Walker walker(call, call.reach, accesses, {.runtime = serial, .before = end});
  walker.visit(value.ptr(), {.mode = Mode::inout, .marked = true, .own_mark = true},
               {nb::str("the view")});
  for (size_t i = 0, count = call.reach.late.size(); i < count; ++i) {
    const Late late = call.reach.late[i];
    if (late.of != Late::Of::future) continue;
    walker.visit_late(late, late.name, runtime_hooks.outside_result(late.value, true).ptr());
  }
  walker.finish();
  if (call.reach.limit != Reach::Limit::none) wait_until_idle();
  return std::ranges::all_of(call.reach.late,
                             [](const Late& late) { return late.of == Late::Of::future; });
}

bool Engine::wait_for_users(nb::handle value, TaskId end, std::optional<double> seconds) {
  for (bool again = true; again;) {
    std::vector<Access> accesses;
    const bool is_known = accesses_of(value, end, accesses);
    Scheduler::Conflicts conflicts = scheduler().conflicts(accesses, end);
    again = conflicts.ask_again || !is_known;
    const bool done = block(seconds, [&](Duration slice) {
      const Instant deadline = Clock::now() + slice;
      std::vector<TaskId>& tasks = conflicts.tasks;
      while (!tasks.empty() && scheduler().wait_for(tasks.back(), deadline - Clock::now()))
        tasks.pop_back();
      return tasks.empty();
    });
    if (!done) return false;
  }
  return true;
}

std::optional<TaskId> Engine::cause_for(nb::handle value, TaskId end) {
  if (!scheduler().has_failures()) return std::nullopt;
  std::vector<Access> accesses;
  accesses_of(value, end, accesses);
  return scheduler().cause_for(accesses, end);
}

// With no cause, all that came before `from`.
void Engine::forgive(std::optional<TaskId> cause, TaskId from) {
  cause ? scheduler().forgive(*cause, from) : scheduler().forgive_all(from);
  if (!scheduler().has_failures()) spoiled_.clear(scheduler());
}

// A submitter counts itself in before it reads `limited_`, and this clears that before it counts.
bool Engine::rest_if_idle() {
  if (!threads_ || scheduler().forked()) return true;
  const bool was_limited = limited_.exchange(false);
  bool idle = submitting_ == 0;
  if (idle && scheduler().unfinished() > 0) {
    // A task whose future is done may have yet to return to the scheduler.
    std::lock_guard guard(live_lock_);
    for (const Task* task = oldest_; idle && task; task = task->newer) idle = task->finished();
  }
  if (!idle && was_limited) limited_ = true;
  return idle;
}

void Engine::stop() {
  closed = true;
  if (!threads_) return;
  without_gil([&] {
    while (!scheduler().wait_for_all_before(scheduler().next_id(), kLongSleep) ||
           folds_to_submit_ > 0) {
      std::this_thread::yield();
    }
    scheduler().stop();
    threads_->deferred.stop();
  });
  threads_->deferred.sweep_all();
  contexts.clear();
  tables::forget_all();
  kept_.clear();
  stopped_ = true;
}

Engine::~Engine() {
  // After a fork, or once the interpreter is shutting down, the threads cannot be joined.
  if (!stopped_) static_cast<void>(threads_.release());
}

}  // namespace tensormap::bindings
