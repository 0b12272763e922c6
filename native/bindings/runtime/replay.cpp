// A captured graph in the scheduler's own form, so that a replay analyses and converts nothing.
#include <nanobind/stl/vector.h>

#include "bindings/runtime/engine.h"

namespace tensormap::bindings {
namespace {

class Replay {
 public:
  // `before[i]` lists the tasks that task i follows.
  Replay(nb::list tasks, const std::vector<std::vector<uint32_t>>& before) : tasks_(tasks) {
    for (size_t i = 0; i < before.size(); ++i) {
      plan_.jobs.push_back(Engine::job_for(Task::checked(tasks[i])));
      plan_.before.insert(plan_.before.end(), before[i].begin(), before[i].end());
      plan_.starts.push_back(plan_.before.size());
    }
  }

  // The engine must be reserved and idle.
  void arm(Engine& engine) {
    engine.wake_pools();
    TaskId id = engine.scheduler().next_id();
    for (const Job& job : plan_.jobs) {
      Task& task = *static_cast<Task*>(job.argument);
      task.rearm();
      task.engine = &engine;
      task.engine_serial = engine.serial;
      task.id = id++;
    }
    position_ = 0;
  }

  // Submits tasks for about `seconds`. True once they are all in.
  bool feed(Engine& engine, double seconds) {
    Scheduler& scheduler = engine.scheduler();
    return without_gil([&] {
      const Instant deadline = Clock::now() + duration_of(seconds);
      while ((position_ = scheduler.submit_plan(plan_, position_)) < plan_.jobs.size()) {
        if (Clock::now() > deadline) return false;
        scheduler.wait_while_full(deadline - Clock::now());
      }
      return true;
    });
  }

  int traverse(visitproc visit, void* arg) {
    Py_VISIT(tasks_.ptr());
    return 0;
  }

 private:
  const nb::object tasks_;
  Plan plan_;
  size_t position_ = 0;
};

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  return nb::inst_ready(self) ? nb::inst_ptr<Replay>(self)->traverse(visit, arg) : 0;
}

}  // namespace

void bind_replay(nb::module_ module) {
  static PyType_Slot slots[] = {{Py_tp_traverse, reinterpret_cast<void*>(traverse)}, {}};
  nb::class_<Replay>(module, "Replay", nb::type_slots(slots))
      .def(nb::init<nb::list, const std::vector<std::vector<uint32_t>>&>())
      .def("arm", &Replay::arm)
      .def("feed", &Replay::feed);
}

}  // namespace tensormap::bindings
