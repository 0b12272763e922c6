// The engine as Python sees it, and the base class that gives tm.Runtime its `submit`.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <structmember.h>

#include "bindings/runtime/engine.h"
#include "platform/cpus.h"

namespace tensormap::bindings {
namespace {

// Made by hand: nanobind would pack the arguments of `submit` into a tuple and a dict, and its
// classes cannot be mixed with concurrent.futures.Executor.
struct Submitter {
  PyObject ob_base;
  PyObject* engine;
};
PyTypeObject *submitter_type = nullptr, *engine_type = nullptr;

PyObject* submit(PyObject* self, PyObject* const* args, Py_ssize_t positional, PyObject* kwnames) {
  nb::object future;
  const nb::object error = exception_of([&] {
    if (positional == 0) throw nb::type_error("submit: the first argument, fn, is missing");
    Engine& engine = Engine::of(self);
    engine.require_open("submit");
    future = Task::create();
    Task& task = Task::of(future);
    task.held.work->surroundings = Surroundings::capture(engine.contexts);
    engine.submit(self, task, args[0], {args + 1, static_cast<size_t>(positional - 1), kwnames});
  });
  if (!error.is_valid()) return future.release().ptr();
  PyErr_Restore(error.type().inc_ref().ptr(), error.inc_ref().ptr(),
                PyException_GetTraceback(error.ptr()));
  return nullptr;
}

void dealloc(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  Py_CLEAR(reinterpret_cast<Submitter*>(self)->engine);
  type->tp_free(self);
  Py_DECREF(type);
}

void add_submitter(nb::module_ module) {
  static PyMethodDef methods[] = {
      {"submit", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(submit)),
       METH_FASTCALL | METH_KEYWORDS,
       "submit($self, fn, /, *args, **kwargs)\n--\n\n"
       "Run fn(*args, **kwargs) after the earlier tasks that it conflicts with; return its "
       "Future.\n\n"
       "Mark arguments with In, Out, InOut and Reduce. An unmarked array counts as InOut, or as "
       "In\n"
       "if it is read-only. A future is replaced by its result. The call blocks while the window "
       "is\n"
       "full or max_bytes is exceeded."},
      {}};
  static PyMemberDef members[] = {{"_engine", T_OBJECT_EX, offsetof(Submitter, engine), 0, nullptr},
                                  {}};
  PyType_Slot slots[] = {{Py_tp_dealloc, reinterpret_cast<void*>(dealloc)},
                         {Py_tp_methods, methods},
                         {Py_tp_members, members},
                         {}};
  PyType_Spec spec{"tensormap._native.runtime.Submitter", sizeof(Submitter), 0, Py_TPFLAGS_BASETYPE,
                   slots};
  const nb::object type = checked(PyType_FromSpec(&spec));
  submitter_type = reinterpret_cast<PyTypeObject*>(type.ptr());
  module.attr("Submitter") = type;
}

void start(Engine& engine, int workers, uint64_t core_mask, size_t window, std::string_view method,
           uint64_t max_bytes, nb::object failures, nb::object thread_limits, nb::object advice,
           nb::object recorder, nb::tuple observers) {
  engine.start({workers, core_mask, window, parse_method(method)}, max_bytes,
               {failures, thread_limits, advice, recorder, observers});
}

double seconds_of(Duration duration) { return std::chrono::duration<double>(duration).count(); }

}  // namespace

Engine& Engine::of(nb::handle runtime) {
  const bool is_runtime = PyObject_TypeCheck(runtime.ptr(), submitter_type);
  PyObject* engine = is_runtime ? reinterpret_cast<Submitter*>(runtime.ptr())->engine : nullptr;
  if (!engine || !Py_IS_TYPE(engine, engine_type))
    throw std::runtime_error("Runtime: __init__ has not run");
  return *nb::inst_ptr<Engine>(engine);
}

void bind_engine(nb::module_ module) {
  using namespace nb::literals;
  add_submitter(module);
  nb::class_<Engine> type(module, "Engine", nb::is_weak_referenceable());
  type.def(nb::init<>())
      .def("start", start, "workers"_a, "core_mask"_a, "window"_a, "method"_a, "max_bytes"_a,
           "failures"_a, "thread_limits"_a, "advice"_a, "recorder"_a.none(), "observers"_a)
      .def("stop", &Engine::stop)
      .def("require_open", &Engine::require_open)
      .def("require_waitable", &Engine::require_waitable)
      .def("refuse_tasks", [](Engine& engine) { engine.closed = true; })
      .def("cancel_all", &Engine::cancel_all)
      .def("rest_if_idle", &Engine::rest_if_idle)
      .def("resume", [](Engine& engine, nb::handle task) { engine.resume(Task::checked(task)); })
      .def("wait_for_all_before", &Engine::wait_for_all_before, "end"_a, "seconds"_a.none())
      .def("wait_for_users", &Engine::wait_for_users, "value"_a, "end"_a, "seconds"_a.none())
      .def("cause_for", &Engine::cause_for)
      .def("forgive", &Engine::forgive, "cause"_a.none(), "start"_a)
      .def("unfinished_before",
           [](Engine& engine, TaskId end) { return engine.scheduler().unfinished_before(end); })
      .def_ro("serial", &Engine::serial)
      .def_prop_ro("next_id", [](Engine& engine) { return engine.scheduler().next_id(); })
      .def_prop_ro("oldest_id",
                   [](Engine& engine) { return engine.scheduler().oldest_unfinished(); })
      .def_prop_ro("submitted", &Engine::submitted)
      .def_prop_ro("closed", [](Engine& engine) { return engine.closed.load(); })
      .def_prop_ro("running", &Engine::running)
      .def_prop_ro("records", &Engine::records)
      .def_prop_ro("window_wait",
                   [](Engine& engine) { return seconds_of(Duration(engine.window_wait)); })
      .def_prop_ro("bytes_wait", [](Engine& engine) { return seconds_of(engine.bytes_wait()); });
  engine_type = reinterpret_cast<PyTypeObject*>(type.ptr());
  module.attr("MOST_WORKERS") = Scheduler::kMostWorkers;
  module.def("usable_cpus", usable_cpus);
  module.def("in_task", NestingGuard::in_task);
  module.def("engine_of", [](nb::handle runtime) { return nb::find(Engine::of(runtime)); });
}

}  // namespace tensormap::bindings
