// The engine as Python sees it.
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings/runtime/engine.h"
#include "bindings/runtime/plain_call.h"

namespace tensormap::bindings {
namespace {

nb::object submit_general(PyObject* self, PyObject* const* args, size_t positional,
                          PyObject* kwnames) {
  const nb::object method = nb::handle(self).attr("_on_general_call");
  return nb::steal(PyObject_Vectorcall(method.ptr(), args, positional, kwnames));
}

// Written against the C API: nanobind would pack the arguments into a tuple and a dict.
PyObject* submit(PyObject* self, PyObject* const* args, Py_ssize_t positional, PyObject* kwnames) {
  try {
    if (!nb::inst_ready(self)) throw std::runtime_error("Runtime: __init__ has not run");
    nb::object task = nb::inst_ptr<Engine>(self)->submit_plain(args, positional, kwnames);
    if (!task.is_valid()) task = submit_general(self, args, positional, kwnames);
    return task.release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const nb::builtin_exception& error) {
    const bool is_type_error = error.type() == nb::exception_type::type_error;
    PyErr_SetString(is_type_error ? PyExc_TypeError : PyExc_ValueError, error.what());
  } catch (const std::invalid_argument& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const std::overflow_error& error) {
    PyErr_SetString(PyExc_OverflowError, error.what());
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

PyMethodDef submit_method{
    "submit", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(submit)),
    METH_FASTCALL | METH_KEYWORDS,
    "submit($self, fn, /, *args, **kwargs)\n--\n\n"
    "Run fn(*args, **kwargs) after the earlier tasks that it conflicts with; return its Future.\n\n"
    "Mark arguments with In, Out and InOut. An unmarked array counts as InOut, or as In if it is\n"
    "read-only. A future is replaced by its result. The call blocks while the window is full."};

void start(Engine& engine, int workers, uint64_t core_mask, size_t window, std::string_view method,
           Recorder* recorder, bool checking) {
  engine.start({workers, core_mask, window, parse_method(method)}, recorder, checking);
}

void enqueue(Engine& engine, nb::handle task, nb::list views, const std::vector<TaskId>& after,
             nb::handle description) {
  std::vector<Access> accesses;
  read_accesses(views, accesses);
  engine.enqueue(Task::checked(task), accesses, after, description);
}

template <bool finished_too>
std::vector<TaskId> ask(Engine& engine, nb::list views) {
  std::vector<Access> accesses;
  read_accesses(views, accesses);
  Scheduler& scheduler = engine.scheduler();
  if (finished_too) return scheduler.users(accesses);
  return scheduler.conflicts(accesses, 0).tasks;
}

size_t count_unfinished(Engine& engine, TaskId end) {
  return engine.scheduler().unfinished_before(end);
}

template <bool (Scheduler::*wait)(TaskId, Duration)>
bool wait_and_sweep(Engine& engine, TaskId id, double seconds) {
  Scheduler& scheduler = engine.scheduler();
  const bool finished = without_gil([&] { return (scheduler.*wait)(id, duration_of(seconds)); });
  engine.janitor().sweep_all();
  return finished;
}

template <class Value>
void add_field(nb::class_<Engine>& type, const char* name, std::atomic<Value> Engine::* field) {
  type.def_prop_rw(
      name, [field](Engine& engine) { return (engine.*field).load(); },
      [field](Engine& engine, Value value) { engine.*field = value; });
}

}  // namespace

void bind_engine(nb::module_ module) {
  using namespace nb::literals;
  nb::class_<Engine> type(module, "Engine");
  type.def(nb::init<>())
      .def("_start", start, "workers"_a, "core_mask"_a, "window"_a, "method"_a, "recorder"_a.none(),
           "checking"_a)
      .def("_stop", &Engine::stop)
      .def("_require_open", &Engine::require_open)
      .def("_require_waitable", &Engine::require_waitable)
      .def("_enqueue", enqueue, "task"_a, "views"_a, "after"_a, "description"_a.none())
      .def("_users", ask<true>)
      .def("_conflicts", ask<false>)
      .def("_live", &Engine::live)
      .def("_has_finished",
           [](Engine& engine, TaskId id) { return engine.scheduler().finished(id); })
      .def("_sweep", [](Engine& engine) { engine.janitor().sweep_all(); })
      .def("_count_unfinished", count_unfinished)
      .def("_wait_for", wait_and_sweep<&Scheduler::wait_for>)
      .def("_wait_for_all_before", wait_and_sweep<&Scheduler::wait_for_all_before>)
      .def("_wait_for_room", &Engine::wait_for_room)
      .def_prop_ro("_next_id", [](Engine& engine) { return engine.scheduler().next_id(); })
      .def_prop_ro("_oldest_id",
                   [](Engine& engine) { return engine.scheduler().oldest_unfinished(); })
      .def_prop_ro("_forked", [](Engine& engine) { return engine.scheduler().forked(); });
  add_field(type, "_closed", &Engine::closed);
  add_field(type, "_gated", &Engine::gated);
  add_field(type, "_pools_limited", &Engine::pools_limited);
  add_field(type, "_pools_version", &Engine::pools_version);
  add_field(type, "_window_wait_ns", &Engine::window_wait);
  type.attr("submit") =
      nb::steal(PyDescr_NewMethod(reinterpret_cast<PyTypeObject*>(type.ptr()), &submit_method));
  module.attr("MOST_WORKERS") = Scheduler::kMostWorkers;
  module.def("usable_cpus", usable_cpus);
  module.def("in_task", Home::in_task);
}

}  // namespace tensormap::bindings
