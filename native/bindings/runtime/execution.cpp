// The workers' side of the engine. Every task takes the same steps: `execute` decides whether it
// runs, `end` tells the scheduler and the consumers how it went, and `publish` tells the program.
#include <algorithm>

#include "bindings/runtime/engine.h"
#include "bindings/runtime/foreign.h"

namespace tensormap::bindings {
namespace {

thread_local unsigned limits_version_seen = 0;
thread_local Py_ssize_t modules_seen = 0;

// The arguments with each future replaced by its result, and so on.
nb::object final_arguments(const Call& call) {
  if (call.refreshes.is_valid()) {
    for (const nb::handle refresh : call.refreshes) refresh();
  }
  if (!call.has_placeholders) return call.args;
  if (call.has_nested_placeholders) return runtime_hooks.fill_in(call.args);
  const Py_ssize_t count = PyTuple_GET_SIZE(call.args.ptr());
  const nb::object values = checked(PyTuple_New(count));
  for (Py_ssize_t i = 0; i < count; ++i) {
    nb::object value = nb::borrow(PyTuple_GET_ITEM(call.args.ptr(), i));
    if (Task::is(value.ptr()) && Task::of(value).state == State::done) {
      value = Task::of(value).result();
    } else if (!PyArray_CheckExact(value.ptr()) && !is_inert(value.ptr())) {
      const auto is_it = [&](const Late& late) {
        return late.of == Late::Of::future && late.value.is(value);
      };
      if (std::ranges::any_of(call.reach.late, is_it)) value = runtime_hooks.fill_in(value);
    }
    PyTuple_SET_ITEM(values.ptr(), i, value.release().ptr());
  }
  return values;
}

nb::object invoke(Task& task, nb::handle values) {
  const Work& work = *task.held.work;
  const Call& call = work.call;
  nb::object result;
  if (work.native) {
    without_gil([&] { work.native->run(); });
    result = work.native->result();
  } else {
    const Py_ssize_t keywords = call.kwnames.is_valid() ? PyTuple_GET_SIZE(call.kwnames.ptr()) : 0;
    result = checked(park_at_exit([&] {
      return PyObject_Vectorcall(call.fn.ptr(), PySequence_Fast_ITEMS(values.ptr()),
                                 PyTuple_GET_SIZE(values.ptr()) - keywords, call.kwnames.ptr());
    }));
  }
  if (call.reach.writes_tensors && is_foreign(call.fn.ptr()))
    runtime_hooks.announce_writes(task.record());
  return result;
}

// Before the run, the watches that the program may have tripped. After it, those that anybody but
// the task may have, and the task's own copies. True if there was one.
bool report_changes(Task& task, bool has_run) {
  bool any = false;
  task.held.work->for_each_reach([&](const Reach& reach) {
    for (const Watch& watch : reach.watches) {
      const bool matters = has_run ? !watch.written && (!watch.large || watch.of == Watch::Of::copy)
                                   : watch.of != Watch::Of::copy;
      if (!matters || !watch.changed()) continue;
      any |= nb::cast<bool>(
          runtime_hooks.changed(nb::handle(task.object()), watch_to_python(reach, watch), has_run));
    }
  });
  return any;
}

// A replay's tiny tasks run in a row, and each is three pointers away from its arguments.
[[gnu::always_inline]] inline void prefetch_after(const Task& task) {
  const Task* next = task.newer;
  if (!next) return;
  const char* call = reinterpret_cast<const char*>(next->held.work->native.get());
  for (size_t at = 0; at <= 256; at += 64) __builtin_prefetch(call + at);
  if (!(next = next->newer)) return;
  __builtin_prefetch(&next->held.work->surroundings.floats);
  __builtin_prefetch(&next->held.work->native);
  if (!(next = next->newer)) return;
  prefetch_for_write(&next->state);
  prefetch_for_write(&next->last_id);
  __builtin_prefetch(&next->held.work);
}

// A task that returns a container marked In means the container, not its own copy of it.
nb::object with_originals(const Call& call, nb::object result) {
  if (is_inert(result.ptr()) || PyArray_CheckExact(result.ptr())) return result;
  nb::list pairs;
  for (const Watch& watch : call.reach.watches) {
    // One reference is the watch's, and one that of the arguments or the container around it.
    if (watch.of == Watch::Of::copy && Py_REFCNT(watch.holder.ptr()) > 2) {
      pairs.append(nb::make_tuple(watch.holder, watch.old));
    }
  }
  return pairs.size() ? runtime_hooks.with_originals(result, pairs) : result;
}

}  // namespace

Job Engine::job_for(Task& task) {
  return {task.lane == Lane::native ? run_native : run_python, &task, task.lane,
          task.held.work->call.priority};
}

Outcome Engine::run_python(void* argument, const Turn& turn) {
  prefetch_lines(argument, sizeof(Task));
  Task& task = *static_cast<Task*>(argument);
  return task.engine->execute(task, turn);
}

Outcome Engine::run_native(void* argument, const Turn& turn) {
  Task& task = *static_cast<Task*>(argument);
  Engine& engine = *task.engine;
  const auto in_python = [&](auto action) {
    engine.threads_->host.enter();
    action();
    engine.threads_->host.leave();
    return Outcome::done;
  };
  if (turn.cause || !task.leave_pending(State::running)) {
    return in_python([&] { engine.execute(task, turn); });
  }
  if (!task.linked) {
    task.id = task.last_id = turn.id;
    prefetch_after(task);
  }
  for (Observer* observer : engine.observers_) observer->started(task, turn.worker, true);
  task.held.work->surroundings.floats.apply();
  try {
    task.held.work->native->run();
  } catch (const std::exception&) {
    return in_python([&] { engine.end(task, State::failed, exception_of([] { throw; })); });
  }
  task.ended = State::done;
  for (Observer* observer : engine.observers_) observer->ended(task);
  task.state = State::done;
  if (task.has_callbacks) in_python([&] { task.run_callbacks(); });
  if (task.linked) engine.threads_->deferred.hand_over(task);
  return Outcome::done;
}

void Engine::apply_thread_limits() {
  limits_version_seen = limits_version_;
  modules_seen = module_count();
  report_errors([&] { parts_.thread_limits.attr("apply")(); });
}

Outcome Engine::execute(Task& task, const Turn& turn) {
  NestingGuard::begin_task();
  task.held.work->prefetch();
  if (task.log) prefetch_for_write(task.log);
  if (limits_version_seen != limits_version_.load(std::memory_order_relaxed) ||
      modules_seen != module_count()) {
    apply_thread_limits();
  }
  if (!task.linked) task.id = task.last_id = turn.id;
  nb::object cause, result;
  bool waits = false;
  nb::object error = exception_of([&] {
    cause = cause_of_skipping(task, turn);
    waits = !cause.is_valid() && task.state == State::pending && must_wait(task);
  });
  if (waits) return Outcome::pending;
  if (!task.leave_pending(State::running)) {
    end(task, State::cancelled, std::move(cause));
  } else if (cause.is_valid()) {
    end(task, State::skipped, std::move(cause));
  } else {
    if (!error.is_valid()) error = task.held.work->refusal;
    if (!error.is_valid()) error = exception_of([&] { result = run(task, turn); });
    const bool failed = error.is_valid();
    end(task, failed ? State::failed : State::done, std::move(failed ? error : result));
  }
  return Outcome::done;  // `end` has told the scheduler of any failure
}

// Whether the task is parked: by an observer, or as a producer while max_bytes is exceeded.
bool Engine::must_wait(Task& task) {
  if (python_lane_only_ && !std::exchange(task.observed, true)) {
    for (Observer* observer : observers_) {
      if (observer->parks(task)) return true;
    }
  }
  const bool produces =
      task.joining == Task::Joining::joined || task.held.work->call.reductions.is_valid();
  if (!produces || python_lane_only_) return false;
  if (memory_.may_be_over() && memory_.is_over(memory_.expected_bytes(), [&] { return live(); })) {
    std::lock_guard guard(live_lock_);
    if (task.id > newest_needed()) return memory_.park(task.id), true;
  }
  memory_.start_producing(task);
  if (memory_.has_parked()) resume_producer();
  return false;
}

// The oldest task must always be able to finish, so no task up to this one stays parked. Its fold
// may follow later tasks, or need a place in the window that any of them has. With `live_lock_`.
TaskId Engine::newest_needed() const {
  if (!oldest_ || oldest_->awaits_fold) return kNoTask;
  return std::max(oldest_->last_id, threads_->scheduler.newest_overtaker());
}

// Called whenever a run ends or a producer starts, so one at a time is enough.
void Engine::resume_producer() {
  std::unique_lock guard(live_lock_);
  const TaskId needed = newest_needed();
  guard.unlock();
  if (const auto parked = memory_.next_to_resume(needed)) scheduler().resume(*parked);
}

// No object if another thread's wait has reported it meanwhile, and it holds for no task any more.
nb::object Engine::failure_of(std::optional<TaskId> cause) {
  return cause ? dict_item(parts_.failures.ptr(), nb::int_(*cause).ptr()) : nb::object();
}

// The failure that the task must be skipped for, or no object.
nb::object Engine::cause_of_skipping(Task& task, const Turn& turn) {
  const Call& call = task.held.work->call;
  std::optional<TaskId> cause = turn.cause;
  if (!cause && call.reductions.is_valid() && scheduler().has_failures()) {
    cause = scheduler().cause_for(fold_accesses(call), task.id);
  }
  if (nb::object failure = failure_of(cause); failure.is_valid()) return failure;
  // A future whose failure was reported already makes its consumer fail, so that it is not lost.
  nb::object earliest;
  for (const Late& late : call.reach.late) {
    if (late.of != Late::Of::future || !late.context.passed || !late.producer.is_valid()) continue;
    const nb::object failure = Task::of(late.producer).held.failure;
    if (!failure.is_valid() || !nb::cast<bool>(failure.attr("affects")(task.id))) continue;
    if (!earliest.is_valid() || failure.attr("task") < earliest.attr("task")) earliest = failure;
  }
  return earliest;
}

nb::object Engine::run(Task& task, const Turn& turn) {
  const Work& work = *task.held.work;
  prefetch_lines(work.call.args.ptr(), 56);
  work.prefetch_touches();
  for (Observer* observer : observers_) {
    observer->started(task, turn.worker, scheduler().parallel(Lane::python));
  }
  return work.surroundings.run([&] {
    const bool has_watches = !work.call.reach.watches.empty() || !work.gained.empty();
    const bool has_warned = has_watches && report_changes(task, false);
    const nb::object values = final_arguments(work.call);
    nb::object result;
    if (!work.surroundings.managers.is_valid() && !work.widened.is_valid() && !python_lane_only_) {
      result = invoke(task, values);
    } else {
      nb::list managers;
      for (Observer* observer : observers_) {
        if (nb::object each = observer->surround(task, values); each.is_valid())
          managers.append(each);
      }
      if (work.widened.is_valid()) managers.append(work.widened);
      if (work.surroundings.managers.is_valid()) managers.extend(work.surroundings.managers);
      result = runtime_hooks.run_inside(managers,
                                        nb::cpp_function([&] { return invoke(task, values); }));
    }
    if (has_watches && !has_warned) report_changes(task, true);
    return work.call.has_copies ? with_originals(work.call, std::move(result)) : result;
  });
}

// `outcome` is the result, the error, or the failure that the task was skipped for.
void Engine::end(Task& task, State state, nb::object outcome) {
  task.ended = state;
  task.has_outcome = true;
  if (state == State::done) {
    nb::ft_object_guard guard(task.object());
    task.held.result = std::move(outcome);
  } else {
    report_errors([&] { spoil(task, task.id, state, std::move(outcome)); });
  }
  for (Observer* observer : observers_) report_errors([&] { observer->ended(task); });
  report_errors([&] { tell_consumers(task); });
  memory_.stop_producing(task);
  if (!task.held.work->call.reductions.is_valid()) return publish(task);
  if (memory_.has_parked()) resume_producer();
}

// Makes the scheduler skip what depends on the job `id` of a task that did not succeed.
void Engine::spoil(Task& task, TaskId id, State state, nb::object outcome) {
  nb::object name = name_of_function(task.held.work->call.fn), failure, error;
  if (state == State::skipped || (state == State::cancelled && outcome.is_valid())) {
    failure = std::move(outcome);
  } else if (state == State::failed || !task.abandoned) {
    error = std::move(outcome);
    failure = parts_.failures.attr("add")(id, task.number, name, task.held.site.location(),
                                          or_none(error));
  }
  if (failure.is_valid()) {
    scheduler().fail(id, nb::cast<TaskId>(failure.attr("task")));
    task.held.work->for_each_reach(
        [&](const Reach& reach) { spoiled_.follow(reach, scheduler()); });
  }
  nb::object result;
  nb::ft_object_guard guard(task.object());
  result = std::move(task.held.result);
  std::swap(task.held.name, name);
  std::swap(task.held.failure, failure);
  std::swap(task.held.error, error);
}

Outcome Engine::run_fold(void* argument, const Turn& turn) {
  NestingGuard::begin_task();
  Task& task = *static_cast<Task*>(argument);
  Engine& engine = *task.engine;
  const Work& work = *task.held.work;
  report_errors([&] {
    if (task.ended != State::done) {
      const nb::object failure = task.held.failure;
      if (failure.is_valid())
        engine.scheduler().fail(turn.id, nb::cast<TaskId>(failure.attr("task")));
      return;
    }
    const auto fold = [&] { return runtime_hooks.fold(work.call.reductions); };
    nb::object outcome = engine.failure_of(turn.cause);
    const bool is_skipped = outcome.is_valid();
    if (!is_skipped) outcome = exception_of([&] { work.surroundings.run(fold); });
    if (!outcome.is_valid()) return;
    task.ended = is_skipped ? State::skipped : State::failed;
    engine.spoil(task, turn.id, task.ended, std::move(outcome));
    for (Observer* observer : engine.observers_) observer->changed_outcome(task);
  });
  engine.publish(task);
  return Outcome::done;
}

// Whoever sees the final state must find the failure noted and the arrays released.
void Engine::publish(Task& task) {
  const bool spoiled = task.held.failure.is_valid();
  memory_.release(task);
  if (spoiled) spoiled_.drop_unused(scheduler());
  if (task.ended != State::cancelled) {
    task.state = task.ended;
    task.run_callbacks();
  }
  for (Observer* observer : observers_) report_errors([&] { observer->published(task); });
  if (task.linked) unlink(task);
}

}  // namespace tensormap::bindings
