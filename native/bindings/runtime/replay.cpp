// A captured graph in the scheduler's own form, so that a replay analyses and converts nothing.
#include <nanobind/stl/vector.h>

#include "bindings/runtime/engine.h"
#include "scheduler/replay.h"

namespace tensormap::bindings {
namespace {

class Replay {
 public:
  // `before[i]` lists the tasks that task i follows.
  Replay(nb::list tasks, const std::vector<std::vector<uint32_t>>& before) : tasks_(tasks) {
    for (size_t i = 0; i < before.size(); ++i) {
      graph_->add(Engine::job_for(Task::checked(tasks[i])), {}, before[i]);
    }
  }

  bool reserve(Engine& engine, double seconds) {
    if (!run_) run_.emplace(engine.scheduler(), graph_);
    return without_gil([&] { return run_->reserve(duration_of(seconds)); });
  }
  void release() { run_.reset(); }

  void arm(Engine& engine) {
    engine.wake_pools();
    for (size_t i = 0; i < graph_->size(); ++i) {
      Task& task = *static_cast<Task*>(graph_->job(i).argument);
      task.rearm();
      task.engine = &engine;
      task.engine_serial = engine.serial;
      task.id = run_->first_id() + i;
    }
  }

  // Goes on for about `seconds`. True once every task has finished.
  bool advance(double seconds) {
    return without_gil([&] { return run_->advance(duration_of(seconds)); });
  }

  int traverse(visitproc visit, void* arg) {
    Py_VISIT(tasks_.ptr());
    return 0;
  }

 private:
  const nb::object tasks_;
  const std::shared_ptr<JobGraph> graph_ = std::make_shared<JobGraph>();
  std::optional<tensormap::Replay> run_;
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
      .def("reserve", &Replay::reserve)
      .def("release", &Replay::release)
      .def("arm", &Replay::arm)
      .def("advance", &Replay::advance);
}

}  // namespace tensormap::bindings
