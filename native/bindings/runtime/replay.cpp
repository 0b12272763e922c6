// A captured graph in the scheduler's own form, so that a replay analyses and converts nothing.
#include <nanobind/stl/vector.h>

#include "bindings/runtime/engine.h"

namespace tensormap::bindings {
namespace {

using namespace std::chrono_literals;

// To hand a task to another core costs more than this, and so does tracking its edges.
constexpr Duration kTinyTask = 250ns;
constexpr Duration kTinyWhenScheduled = 1us, kSlack = 200us;
constexpr size_t kTasksPerLook = 32;

// The order of capture is a valid one. So if the last run showed the tasks to be native and tiny,
// the next starts with a *lead*: one job that runs them in that order, for as long as they stay
// tiny. The scheduler gets the rest.
class Replay {
 public:
  // `before[i]` lists the tasks that task i follows.
  Replay(nb::list tasks, const std::vector<std::vector<uint32_t>>& before) : tasks_(tasks) {
    for (size_t i = 0; i < before.size(); ++i) {
      plan_.jobs.push_back(Engine::job_for(Task::checked(tasks[i])));
      plan_.before.insert(plan_.before.end(), before[i].begin(), before[i].end());
      plan_.starts.push_back(plan_.before.size());
      all_native_ &= plan_.jobs.back().lane == Lane::native;
    }
  }

  // The engine must be reserved and idle.
  void arm(Engine& engine) {
    engine.wake_pools();
    engine_ = &engine;
    for (size_t i = 0; i < size(); ++i) {
      task(i).rearm();
      task(i).engine = &engine;
      task(i).engine_serial = engine.serial;
    }
    begin_ = position_ = 0;
    began_ = Clock::now();
    leading_ = std::exchange(tiny_, false);
    if (leading_) {
      lead_id_ = engine.scheduler().next_id();
      engine.scheduler().submit_plan({{{lead, this}}, {0, 0}, {}}, 0, 0);
    } else {
      number_the_rest();
    }
  }

  // Goes on for about `seconds`. True once every task has finished.
  bool advance(double seconds) {
    Scheduler& scheduler = engine_->scheduler();
    const Instant deadline = Clock::now() + duration_of(seconds);
    const auto left = [&] { return deadline - Clock::now(); };
    if (leading_) {
      if (!without_gil([&] { return scheduler.wait_for(lead_id_, left()); })) return false;
      leading_ = false;
      number_the_rest();
    }
    const bool finished = without_gil([&] {
      while ((position_ = scheduler.submit_plan(plan_, begin_, position_)) < size()) {
        if (left() < 0s) return false;
        scheduler.wait_while_full(left());
      }
      return scheduler.wait_for_all_before(scheduler.next_id(), left());
    });
    const int cores = begin_ < size() && scheduler.wide(Lane::native) ? scheduler.workers() : 1;
    const Duration spent = (Clock::now() - began_) * cores;
    tiny_ = finished && all_native_ && spent < kTinyWhenScheduled * size();
    return finished;
  }

  int traverse(visitproc visit, void* arg) {
    Py_VISIT(tasks_.ptr());
    return 0;
  }

 private:
  size_t size() const { return plan_.jobs.size(); }
  Task& task(size_t index) const { return *static_cast<Task*>(plan_.jobs[index].argument); }

  static void lead(void* argument) {
    Replay& self = *static_cast<Replay*>(argument);
    const Instant start = Clock::now();
    size_t& next = self.begin_;
    for (; next < self.size() && !self.engine_->gated; ++next) {
      if (next % kTasksPerLook == 0 && Clock::now() - start > kSlack + kTinyTask * next) return;
      self.task(next).id = self.lead_id_;
      self.plan_.jobs[next].run(&self.task(next));
    }
  }

  void number_the_rest() {
    TaskId id = engine_->scheduler().next_id();
    for (size_t i = position_ = begin_; i < size(); ++i) task(i).id = id++;
  }

  const nb::object tasks_;
  Plan plan_;
  bool all_native_ = true, tiny_ = false;

  // Of the present run. While the lead runs, `begin_` is its own.
  Engine* engine_ = nullptr;
  Instant began_;
  bool leading_ = false;
  TaskId lead_id_ = 0;
  size_t begin_ = 0;     // the tasks before it were the lead's
  size_t position_ = 0;  // the next task for the scheduler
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
      .def("advance", &Replay::advance);
}

}  // namespace tensormap::bindings
