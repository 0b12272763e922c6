#include "bindings/runtime/task.h"

#include <nanobind/stl/optional.h>

#include <new>
#include <utility>

#include "bindings/calls/objects.h"
#include "bindings/kernels/div_grad.h"
#include "bindings/runtime/engine.h"
#include "bindings/runtime/foreign.h"

namespace tensormap::bindings {
namespace {

PyTypeObject* task_type = nullptr;

std::unique_ptr<NativeCall> prepare_native(const Call& call, bool kept) {
  if (call.has_placeholders || call.reach.logical || call.reach.on_device >= 0) return nullptr;
  if (call.fn.is(runtime_hooks.div_grad) && nb::len(call.args) == 7) {
    const nb::object& args = call.args;             // in the order that kernels.py gives them
    if (kept && args[3].is_none()) return nullptr;  // each run must return new outputs
    return prepare_div_grad(args[0], args[1], args[2], args[3], nb::bool_(args[4]).ptr() == Py_True,
                            args[5], true, args[6]);
  }
  return is_foreign(call.fn.ptr()) ? prepare_foreign(call.fn, call.args, call.kwnames) : nullptr;
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  const Task::Held& held = Task::of(self).held;
  for (const nb::object* member :
       {&held.result, &held.error, &held.failure, &held.callbacks, &held.observers}) {
    Py_VISIT(member->ptr());
  }
  Py_VISIT(Py_TYPE(self));
  return held.work ? held.work->traverse(visit, arg) : 0;
}

int clear(PyObject* self) {
  const Task::Held dropped = std::move(Task::of(self).held);
  return 0;
}

void dealloc(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  Task::of(self).held.~Held();
  type->tp_free(self);
  Py_DECREF(type);
}

// False, with nothing added, if the task has finished.
bool add_callback(Task& task, nb::handle callback) {
  nb::list fresh;
  nb::ft_object_guard guard(task.object());
  task.has_callbacks = true;
  if (task.finished()) return false;
  if (!task.held.callbacks.is_valid()) task.held.callbacks = fresh;
  nb::borrow<nb::list>(task.held.callbacks).append(callback);
  return true;
}

// Waits for the task's runtime to finish it. False if the time ran out.
bool wait(Task& task, std::optional<double> seconds) {
  nb::object runtime;
  {
    nb::ft_object_guard guard(task.object());
    runtime = task.held.runtime;
  }
  return !runtime.is_valid() || task.engine->wait_for(task, seconds);
}

// The type is made by hand, for speed, so its private members are attached one by one.
template <class Function>
void add_property(nb::handle type, const char* name, Function get) {
  const auto getter = nb::cpp_function([get](nb::handle self) { return get(Task::checked(self)); });
  type.attr(name) = nb::handle(reinterpret_cast<PyObject*>(&PyProperty_Type))(getter);
}

template <class... Arguments, class Function>
void add_method(nb::handle type, const char* name, Function call) {
  nb::cpp_function_def(
      [call](nb::handle self, Arguments... values) { return call(Task::checked(self), values...); },
      nb::scope(type), nb::name(name), nb::is_method());
}

void add_field(nb::handle type, const char* name, nb::object Task::Held::* field) {
  add_property(type, name, [field](Task& task) {
    nb::ft_object_guard guard(task.object());
    return or_none(task.held.*field);
  });
}

void add_members(nb::handle type) {
  add_property(type, "_status", [](Task& task) { return name_of(task.state); });
  add_property(type, "_location", [](Task& task) { return task.held.site.location(); });
  add_property(type, "_serial", [](Task& task) { return task.engine_serial; });
  add_property(type, "_result", [](Task& task) { return or_none(task.result()); });
  add_field(type, "_error", &Task::Held::error);
  add_field(type, "_failure", &Task::Held::failure);
  add_field(type, "_name", &Task::Held::name);
  add_field(type, "_runtime", &Task::Held::runtime);
  add_field(type, "_observers", &Task::Held::observers);
  add_method<nb::handle>(type, "_add_callback", add_callback);
  add_method(type, "_cancel", [](Task& task) { return task.cancel(); });
  add_method<double>(type, "_wait_up_to", wait);
  add_method(type, "_wait", [](Task& task) { return wait(task, std::nullopt); });
}

}  // namespace

const char* name_of(State state) {
  constexpr const char* names[] = {"pending", "running", "done", "failed", "skipped", "cancelled"};
  return names[static_cast<int>(state)];
}

bool Task::is(PyObject* object) { return PyObject_TypeCheck(object, task_type); }

Task& Task::checked(nb::handle object) {
  if (!is(object.ptr())) throw nb::type_error("expected a tensormap future");
  return of(object.ptr());
}

nb::object name_of_function(nb::handle fn) {
  static PyObject* const attribute = interned("__name__");
  const nb::object name = nb::getattr(fn, attribute, nb::none());
  return PyUnicode_Check(name.ptr()) ? name : checked(PyType_GetName(Py_TYPE(fn.ptr())));
}

nb::object Task::create() {
  CallSite site = CallSite::here();
  nb::object object = bindings::checked(future_type->tp_alloc(future_type, 0));  // zeroed: pending
  Task& task = of(object);
  new (&task.held) Held{new_work(), std::move(site), {}, {}, {}, {}, {}, {}, {}};
  return object;
}

void Task::prepare() {
  const Call& call = held.work->call;
  std::unique_ptr<NativeCall> native = prepare_native(call, kept);
  // Autograd must hear of a write to a tensor, and consumers of a change to an object.
  const Reach& reach = call.reach;
  const bool needs_gil = reach.writes_tensors || reach.writes_objects || !reach.late.empty() ||
                         call.threads.is_valid();
  lane = native && !needs_gil ? Lane::native : Lane::python;
  nb::ft_object_guard guard(object());
  held.work->native.swap(native);
}

Call Task::take_call() {
  std::list<Reach> dropped;
  nb::ft_object_guard guard(object());
  held.work->gained.swap(dropped);
  return std::exchange(held.work->call, {});
}

nb::object Task::result() {
  nb::ft_object_guard guard(object());
  const Work* work = held.work.get();
  if (held.result.is_valid() || !work || !work->native) return held.result;
  const bool is_known = state == State::done || (!finished() && !is_foreign(work->call.fn.ptr()));
  return is_known ? work->native->result() : nb::object();
}

nb::tuple Task::record() {
  if (!held.work) throw std::runtime_error("the task has finished, and let go of its call");
  std::vector<const Reach*> gained;
  for (const Reach& reach : held.work->gained) gained.push_back(&reach);
  return to_python(held.work->call, gained);
}

void Task::release_work() {
  if (kept) return;
  nb::object outputs = held.work->native && state == State::done ? result() : nb::object();
  WorkPointer dropped;  // dies after the guard: a finalizer may run any code
  nb::ft_object_guard guard(object());
  if (outputs.is_valid()) held.result = std::move(outputs);
  dropped = std::move(held.work);
}

bool Task::cancel() {
  const bool cancelled = leave_pending(State::cancelled);
  if (cancelled) run_callbacks();
  return cancelled;
}

void Task::run_callbacks() {
  if (!has_callbacks) return;
  nb::object callbacks;
  {
    nb::ft_object_guard guard(object());
    callbacks = std::move(held.callbacks);
  }
  if (!callbacks.is_valid()) return;
  for (const nb::handle callback : callbacks) {
    if (!nb::steal(PyObject_CallOneArg(callback.ptr(), object())).is_valid()) {
      PyErr_WriteUnraisable(callback.ptr());
    }
  }
}

void Task::rearm() {
  nb::object dropped[4];
  nb::ft_object_guard guard(object());
  dropped[0] = std::move(held.result), dropped[1] = std::move(held.error);
  dropped[2] = std::move(held.failure);
  dropped[3] = std::move(held.work->refusal);
  held.work->last_writing_consumer = kNoTask;
  log = nullptr;
  linked = observed = has_outcome = false;
  engine_serial = 0;
  make_pending();
}

void bind_task(nb::module_ module) {
  PyType_Slot slots[] = {{Py_tp_dealloc, reinterpret_cast<void*>(dealloc)},
                         {Py_tp_traverse, reinterpret_cast<void*>(traverse)},
                         {Py_tp_clear, reinterpret_cast<void*>(clear)},
                         {}};
  PyType_Spec spec{"tensormap._native.runtime.Task", sizeof(Task), 0,
                   Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                   slots};
  PyObject* type = PyType_FromSpec(&spec);
  if (!type) throw nb::python_error();
  task_type = reinterpret_cast<PyTypeObject*>(type);
  add_members(type);
  module.attr("Task") = nb::handle(type);
  // For the runtime's own modules, which need more of a task than its future shows.
  module.def("record_of", [](nb::handle task) { return Task::checked(task).record(); });
  module.def("number_of", [](nb::handle task) { return Task::checked(task).number; });
  module.def("site_of", [](nb::handle task) { return Task::checked(task).held.site.location(); });
  module.def("code_at_site",
             [](nb::handle task) { return or_none(Task::checked(task).held.site.code); });
  module.def("runtime_number", [](nb::handle task) { return Task::checked(task).engine_serial; });
}

}  // namespace tensormap::bindings
