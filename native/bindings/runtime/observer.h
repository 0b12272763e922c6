// What watches a runtime's tasks: the recorder, and Python's observers such as the checker.
#pragma once

#include <memory>

#include "bindings/runtime/task.h"

namespace tensormap::bindings {

// Calls come with the GIL, but for `started` and `ended` of a task in the native lane.
class Observer {
 public:
  virtual ~Observer() = default;

  // If so, every task goes to the Python lane.
  virtual bool needs_gil() const { return false; }

  // On the submitting thread. `accepted` comes under the scheduler's lock, and may call no Python.
  virtual void submitting(Task&) {}
  virtual void waiting_for_room() {}
  virtual void waiting_for_all() {}
  virtual void accepted(Task&) {}
  virtual void submitted(Task&, nb::handle /* its record, if an observer needs the GIL */) {}

  // On a worker.
  virtual void gained(Task&, const Reach&) {}
  virtual bool parks(Task&) { return false; }  // until Engine::resume
  virtual void started(Task&, int /* worker */, bool /* others may run beside it */) {}
  // A context manager for the task to run in, or no object.
  virtual nb::object surround(Task&, nb::handle /* its final arguments */) { return {}; }
  virtual void ended(Task&) {}
  virtual void changed_outcome(Task&) {}  // its fold failed or was skipped
  virtual void published(Task&) {}
};

// For an instance of `_runtime.observers.Observer`.
std::unique_ptr<Observer> python_observer(nb::object observer);

}  // namespace tensormap::bindings
