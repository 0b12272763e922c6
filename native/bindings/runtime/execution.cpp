// The workers' side of the engine.
#include "bindings/runtime/ambient.h"
#include "bindings/runtime/engine.h"

namespace tensormap::bindings {
namespace {

thread_local unsigned pools_version_seen = 0;

// The exception that `action` raises, with its traceback, or no object.
template <class Action>
nb::object exception_of(Action action) {
  try {
    action();
    return {};
  } catch (const nb::python_error& error) {
    return nb::borrow(error.value());
  } catch (const std::bad_alloc&) {
    return nb::handle(PyExc_MemoryError)();
  } catch (const std::exception& error) {
    return nb::handle(PyExc_RuntimeError)(error.what());
  }
}

// For the runtime's own Python code, which nobody is waiting on.
template <class Action>
void report_errors(nb::handle runtime, Action action) {
  try {
    action();
  } catch (nb::python_error& error) {
    error.discard_as_unraisable(runtime);
  }
}

}  // namespace

Job Engine::job_for(Task& task) {
  return task.held.call.native ? Job{run_native, &task, Lane::native}
                               : Job{run_python, &task, Lane::python};
}

Outcome Engine::run_python(void* argument, const Turn&) {
  Task& task = *static_cast<Task*>(argument);
  return task.engine->execute(task);
}

Outcome Engine::run_native(void* argument, const Turn&) {
  Task& task = *static_cast<Task*>(argument);
  Engine& engine = *task.engine;
  Outcome outcome = Outcome::done;
  const auto in_python = [&](auto action) {
    engine.threads_->host.enter();
    action();
    engine.threads_->host.leave();
    return outcome;
  };
  if (engine.gated || engine.checking_ || !task.leave_pending(State::running)) {
    return in_python([&] { outcome = engine.execute(task); });
  }
  engine.begin_record(task, Lane::native);
  try {
    task.held.call.native->run();
  } catch (const std::exception&) {
    return in_python([&] { engine.conclude(task, State::failed, exception_of([] { throw; })); });
  }
  if (task.record) task.record->end(State::done);
  task.state = State::done;
  if (task.has_callbacks) in_python([&] { task.run_callbacks(); });
  if (task.linked) engine.janitor().hand_over(task);
  return Outcome::done;
}

void Engine::greet_worker() {
  pools_version_seen = pools_version;
  report_errors(self_, [&] { self_.attr("_on_worker")(); });
}

void Engine::begin_record(Task& task, Lane lane) {
  if (task.record) task.record->begin(Scheduler::this_worker()->index, scheduler().parallel(lane));
}

Outcome Engine::execute(Task& task) {
  Home::begin_task();
  __builtin_prefetch(task.record, 1);  // the submitter's cache has it
  if (pools_version_seen != pools_version) greet_worker();
  nb::object verdict = nb::none();
  if (gated) {
    const auto ask = [&] { verdict = self_.attr("_on_ready")(nb::handle(task.object())); };
    if (nb::object error = exception_of(ask); error.is_valid()) {
      conclude(task, task.leave_pending(State::running) ? State::failed : State::cancelled,
               std::move(error));
      return Outcome::done;
    }
  }
  if (PyLong_Check(verdict.ptr())) {
    scheduler().retry_after(task.id, nb::cast<TaskId>(verdict));
    return Outcome::pending;
  } else if (!task.leave_pending(State::running)) {
    conclude(task, State::cancelled, nb::none());
  } else if (!verdict.is_none()) {
    conclude(task, State::skipped, std::move(verdict));
  } else {
    run(task);
  }
  return Outcome::done;
}

void Engine::run(Task& task) {
  const Call& call = task.held.call;
  nb::object result;
  begin_record(task, call.native ? Lane::native : Lane::python);
  nb::object error = exception_of([&] {
    const bool as_is = !checking_ && (!call.torch || call.torch == torch_modes());
    result = as_is ? nb::steal(task.invoke()) : self_.attr("_on_run")(nb::handle(task.object()));
    if (!result.is_valid()) throw nb::python_error();
  });
  if (error.is_valid()) return conclude(task, State::failed, std::move(error));
  conclude(task, State::done, std::move(result));
}

// Whoever sees the final state must find the failure noted and the arrays released.
void Engine::conclude(Task& task, State state, nb::object outcome) {
  if (task.record) task.record->end(state);
  if (gated || state != State::done) {
    report_errors(self_, [&] {
      self_.attr("_on_finished")(nb::handle(task.object()), name_of(state), outcome);
    });
  }
  task.release_call();
  if (state != State::cancelled) {
    task.settle(state, std::move(outcome));
    task.run_callbacks();
  }
  if (task.linked) release(task);
}

}  // namespace tensormap::bindings
