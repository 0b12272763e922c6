// The tasks of a tm.capture, and their runs.
//
// A run works on what the arguments hold then. So each call is kept as the user gave it, and walked
// again whenever something that it reaches has been replaced. If the walks settle every access,
// they are compiled into the scheduler's own graph, which runs with no analysis. Otherwise, and for
// observers, the tasks go through `submit` like any others.
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <unordered_set>

#include "bindings/runtime/engine.h"
#include "bindings/runtime/recorder.h"
#include "scheduler/replay.h"

namespace tensormap::bindings {
namespace {

constexpr size_t kLookAhead = 4;  // tasks

class CapturedTasks {
 public:
  CapturedTasks(std::string_view method, nb::object recorder)
      : method_(parse_method(method)), recorder_(std::move(recorder)) {}

  nb::object add(nb::handle fn, nb::tuple args, nb::dict kwargs) {
    const Exclusive exclusive(*this, "submit");
    Entry entry{Task::create(), nb::borrow(fn), args, kwargs, nb::list(), nb::dict()};
    Task& task = Task::of(entry.task);
    task.kept = true;
    task.held.work->surroundings = Surroundings::capture(contexts_);
    std::vector<Access> unused;
    walk(entry, unused, entry.snapshots);
    const Reach& reach = task.held.work->call.reach;
    for (const Watch& watch : reach.watches) compare_with_earlier(task, reach, watch);
    std::vector<uint64_t> futures;
    for (const Late& late : reach.late) {
      if (const auto found = indices_.find(late.value.ptr()); found != indices_.end()) {
        futures.push_back(found->second);
      }
    }
    nb::cast<Recorder&>(recorder_).add_captured(task, futures);
    indices_.emplace(task.object(), entries_.size());
    entries_.push_back(std::move(entry));
    compiled_ = false;
    return entries_.back().task;
  }

  // The runtime's earlier tasks have been waited for.
  void run(nb::handle runtime) {
    const Exclusive exclusive(*this, "run");
    Engine& engine = Engine::of(runtime);
    engine.require_open("run");
    finish_last_run();
    if (!compiled_ || (graph_ && has_changed())) compile();
    const bool is_compiled = graph_ && !engine.has_observers();
    arm(engine, is_compiled);
    last_runtime_ = nb::borrow(runtime);
    try {
      is_compiled ? replay(engine) : submit_each(runtime, engine);
    } catch (const nb::python_error&) {
      // The tasks that were never handed over must not look as if they could still run.
      for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry) {
        Task::of(entry->task).abandoned = true;
        Task::of(entry->task).cancel();
      }
      engine.keep_until_stopped(nb::find(this));  // should a second Ctrl-C cut the wait short
      finish_last_run();
      engine.stop_keeping(nb::find(this));
      throw;
    }
  }

  // The tasks may not be armed again until the workers are done with them.
  void finish_last_run() {
    if (!last_runtime_.is_valid()) return;
    Engine& engine = Engine::of(last_runtime_);
    if (engine.running()) engine.wait_until_idle();
    last_runtime_.reset();
  }

  // Each task's number in the runtime that it last ran on.
  nb::list numbers() const {
    nb::list numbers;
    for (const Entry& entry : entries_) numbers.append(Task::of(entry.task).number);
    return numbers;
  }

  int traverse(visitproc visit, void* arg) const {
    for (const Entry& entry : entries_) {
      for (const nb::object* member :
           {&entry.task, &entry.fn, &entry.args, &entry.kwargs, &entry.snapshots, &entry.frozen}) {
        Py_VISIT(member->ptr());
      }
    }
    return 0;
  }

 private:
  struct Entry {
    nb::object task, fn, args, kwargs;
    nb::object snapshots, frozen;  // as in Walker::Options
  };

  // One thread at a time. Others wait their turn to add, but not behind a run.
  class Exclusive {
   public:
    Exclusive(CapturedTasks& tasks, const char* operation) : tasks_(tasks) {
      const bool is_run = std::string_view(operation) == "run";
      if (tasks.running_)
        throw std::runtime_error(std::string(operation) + ": this graph is running already");
      if (!tasks.mutex_.try_lock()) without_gil([&] { tasks.mutex_.lock(); });
      tasks.running_ = is_run;
    }
    ~Exclusive() {
      tasks_.running_ = false;
      tasks_.mutex_.unlock();
    }

   private:
    CapturedTasks& tasks_;
  };

  void walk(const Entry& entry, std::vector<Access>& accesses, nb::handle snapshots) {
    const OwnedArguments arguments(entry.args, entry.kwargs);
    for (bool copies = true;; copies = false) {
      accesses.clear();
      Task& task = Task::of(entry.task);
      const Call earlier = task.take_call();  // as in Engine::walk
      Call& call = task.held.work->call;
      Walker walker(call, call.reach, accesses,
                    {.copies = copies, .snapshots = snapshots, .frozen = frozen_of(entry)});
      bind_call(entry.fn.ptr(), arguments.get(), call, walker, false);
      walker.finish();
      if (!copies_what_it_writes(call)) return task.prepare();
    }
  }

  static nb::handle frozen_of(const Entry& entry) {
    return PyDict_GET_SIZE(entry.frozen.ptr()) ? nb::handle(entry.frozen) : nb::handle();
  }

  // Nothing runs during a capture, so whatever differs between two calls, the program changed.
  void compare_with_earlier(Task& task, const Reach& reach, const Watch& watch) {
    const bool is_copy = watch.of == Watch::Of::copy;
    const Identity place =
        is_copy ? Identity{watch.old.ptr(), this} : Identity{watch.holder.ptr(), watch.key.ptr()};
    const uint64_t digest = is_copy ? nb::cast<uint64_t>(watch.key) : watch.digest;
    const auto [known, is_new] = digests_.try_emplace(place, digest);
    if (is_new || std::exchange(known->second, digest) == digest) return;
    if (is_copy) {
      varying_.insert(watch.old.ptr());
    } else {
      runtime_hooks.changed(nb::handle(task.object()), watch_to_python(reach, watch), nb::none());
    }
  }

  // A container that holds marks or futures, or that the capture saw change, stays for each task
  // what it was at that task's submit. Any other is read anew at each run.
  void freeze(Entry& entry) {
    for (const nb::handle snapshot : entry.snapshots) {
      const nb::object container = snapshot[0];
      if (nb::cast<bool>(snapshot[2]) || varying_.contains(container.ptr())) {
        entry.frozen[nb::int_(reinterpret_cast<uintptr_t>(container.ptr()))] = snapshot[1];
      }
    }
  }

  // The workers had the tasks last, so each cache line that this spares is a miss on both sides.
  void arm(Engine& engine, bool is_compiled) {
    const uint64_t serial = is_compiled ? engine.serial : 0;
    const bool again = std::exchange(armed_for_, serial) == serial && is_compiled;
    const auto at = [&](size_t index) {
      return index < entries_.size() ? &Task::of(entries_[index].task) : nullptr;
    };
    for (size_t index = 0; index < entries_.size(); ++index) {
      if (const Task* later = at(index + 4 * kLookAhead)) prefetch_for_write(&later->state);
      Task& task = *at(index);
      if (again && !task.has_outcome) {
        task.make_pending();
        continue;
      }
      task.rearm();
      task.engine = &engine;
      task.engine_serial = serial;
      task.newer = at(index + kLookAhead);
    }
  }

  void compile() {
    compiled_ = false;
    armed_for_ = 0;
    auto graph = std::make_shared<JobGraph>();
    TensorMap map(std::nullopt, method_);
    std::vector<Access> accesses;
    std::vector<TaskId> before;
    std::unordered_set<Identity> written;
    bool is_settled = true;
    watching_.clear();
    for (size_t index = 0; index < entries_.size(); ++index) {
      Entry& entry = entries_[index];
      if (index >= frozen_until_) freeze(entry);
      walk(entry, accesses, {});
      Task& task = Task::of(entry.task);
      const Call& call = task.held.work->call;
      if (call.reach.on_device >= 0) runtime_hooks.refuse_device(task.record(), "run");
      is_settled &= call.reach.late.empty() && call.reach.limit == Reach::Limit::none &&
                    !call.has_placeholders && !call.threads.is_valid();
      for (const Touch& touch : call.reach.touches)
        is_settled &= touch.is_view() || !written.contains(touch.identity);
      for (const Touch& touch : call.reach.touches) {
        if (!touch.is_view() && touch.writes()) written.insert(touch.identity);
      }
      if (!is_settled) continue;
      const auto is_dense = [](const Touch& touch) {
        return touch.is_view() && PyArray_Check(touch.value.ptr());
      };
      if (!call.reach.watches.empty() || !std::ranges::all_of(call.reach.touches, is_dense))
        watching_.push_back(&task);
      map.add_task(index, accesses, before);
      graph->add(Engine::job_for(task), accesses,
                 std::vector<uint32_t>(before.begin(), before.end()));
    }
    graph_ = is_settled ? std::move(graph) : nullptr;
    frozen_until_ = entries_.size();
    digests_.clear();
    varying_.clear();
    compiled_ = true;
  }

  bool has_changed() const {
    for (const Task* task : watching_) {
      const Reach& reach = task->held.work->call.reach;
      // What an object stands for, or where a resized buffer lies, is known only by asking again.
      if (reach.writes_objects || reach.has_parts) return true;
      for (const Watch& watch : reach.watches) {
        if (watch.changed() || (watch.of == Watch::Of::copy && watch.original_changed()))
          return true;
      }
    }
    return false;
  }

  void replay(Engine& engine) {
    const Engine::Busy busy(engine);
    Replay replay(engine.scheduler(), graph_);
    while (!without_gil([&] { return replay.reserve(kSignalCheck); })) engine.check_signals();
    while (!without_gil([&] { return replay.advance(kSignalCheck); })) engine.check_signals();
    last_runtime_.reset();
  }

  void submit_each(nb::handle runtime, Engine& engine) {
    compiled_ = !graph_;  // each task gets a new call, and perhaps another lane
    for (const Entry& entry : entries_) {
      const OwnedArguments arguments(entry.args, entry.kwargs);
      engine.submit(runtime, Task::of(entry.task), entry.fn.ptr(), arguments.get(),
                    frozen_of(entry));
      engine.check_signals();
    }
    engine.wait_until_idle();
    last_runtime_.reset();
  }

  const Method method_;
  const nb::object recorder_;
  ContextCache contexts_;
  std::recursive_mutex mutex_;  // guards the rest
  std::atomic<bool> running_{false};
  std::vector<Entry> entries_;
  std::unordered_map<PyObject*, size_t> indices_;
  std::unordered_map<Identity, uint64_t> digests_;  // of the calls since the last run
  std::unordered_set<PyObject*> varying_;
  size_t frozen_until_ = 0;
  bool compiled_ = false;
  uint64_t armed_for_ = 0;  // the serial number of the last run's engine, if that run was compiled
  std::shared_ptr<const JobGraph> graph_;  // null if some access is known only during a run
  std::vector<const Task*> watching_;      // those that reach more than NumPy arrays
  nb::object last_runtime_;                // while tasks of the last run may be unfinished
};

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  return nb::inst_ready(self) ? nb::inst_ptr<CapturedTasks>(self)->traverse(visit, arg) : 0;
}

}  // namespace

void bind_captured_tasks(nb::module_ module) {
  static PyType_Slot slots[] = {{Py_tp_traverse, reinterpret_cast<void*>(traverse)}, {}};
  nb::class_<CapturedTasks>(module, "CapturedTasks", nb::type_slots(slots))
      .def(nb::init<std::string_view, nb::object>())
      .def("add", &CapturedTasks::add, nb::arg().none(), nb::arg(), nb::arg())
      .def("run", &CapturedTasks::run)
      .def("numbers", &CapturedTasks::numbers);
}

}  // namespace tensormap::bindings
