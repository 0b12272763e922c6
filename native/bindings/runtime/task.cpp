#include "bindings/runtime/task.h"

#include <new>
#include <utility>

#include "bindings/kernels/div_grad.h"
#include "bindings/runtime/ambient.h"
#include "bindings/runtime/engine.h"
#include "bindings/runtime/foreign.h"
#include "bindings/runtime/host.h"

namespace tensormap::bindings {
namespace {

PyTypeObject* task_type = nullptr;
PyTypeObject* future_type = nullptr;  // what is really made: the Python subclass
PyObject* div_grad_function = nullptr;

std::unique_ptr<NativeCall> prepare_native(const Call& call) {
  if (call.fn.ptr() == div_grad_function && nb::len(call.args) == 7) {
    const nb::object& args = call.args;  // in the order that kernels.py gives them
    return prepare_div_grad(args[0], args[1], args[2], args[3], nb::bool_(args[4]).ptr() == Py_True,
                            args[5], true, args[6]);
  }
  return is_foreign(call.fn.ptr()) ? prepare_foreign(call.fn, call.args, call.kwnames) : nullptr;
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  const Task::Held& held = Task::of(self).held;
  for (const nb::object* member : {&held.call.fn, &held.call.args, &held.call.context,
                                   &held.call.tracked, &held.outcome, &held.callbacks}) {
    Py_VISIT(member->ptr());
  }
  Py_VISIT(Py_TYPE(self));
  return 0;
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

nb::object or_none(const nb::object& object) { return object.is_valid() ? object : nb::none(); }

nb::object outcome_of(Task& task) {
  nb::ft_object_guard guard(task.object());
  const Task::Held& held = task.held;
  return !held.outcome.is_valid() && held.call.native && task.state == State::done
             ? held.call.native->result()
             : or_none(held.outcome);
}

// The general path's own list, or (value, mode, marked) for each array of the plain path.
nb::object tracked_of(Task& task) {
  nb::ft_object_guard guard(task.object());
  const Call& call = task.held.call;
  if (call.tracked.is_valid()) return call.tracked;
  const nb::object args = call.args;
  const Modes modes = call.modes;
  nb::list tracked;
  for (size_t i = 0; args.is_valid() && i < nb::len(args); ++i) {
    if (modes.mode(i) != Mode::none) {
      tracked.append(nb::make_tuple(args[i], name_of(modes.mode(i)), modes.marked(i)));
    }
  }
  return tracked;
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

bool cancel(Task& task) {
  const bool cancelled = task.leave_pending(State::cancelled);
  if (cancelled) task.run_callbacks();
  return cancelled;
}

nb::object make_task(nb::object fn, nb::tuple args, nb::dict kwargs, nb::list tracked, bool native,
                     bool kept) {
  Call call;
  call.fn = std::move(fn);
  call.args = args + nb::tuple(kwargs.values());
  if (kwargs.size()) call.kwnames = nb::tuple(kwargs.keys());
  call.tracked = std::move(tracked);
  call.context = task_context();
  nb::object task = Task::create(std::move(call), native);
  Task::of(task.ptr()).kept = kept;
  return task;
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

void add_members(nb::handle type) {
  add_property(type, "_state", [](Task& task) { return name_of(task.state); });
  add_property(type, "_id", [](Task& task) { return task.id; });
  add_property(type, "_location", [](Task& task) { return task.held.site.location(); });
  add_property(type, "_torch_modes", [](Task& task) { return int{task.held.call.torch}; });
  add_property(type, "_native", [](Task& task) { return task.held.call.native != nullptr; });
  add_property(type, "_fn", [](Task& task) { return or_none(task.held.call.fn); });
  add_property(type, "_runtime", [](Task& task) {
    nb::ft_object_guard guard(task.object());
    return or_none(task.held.runtime);
  });
  add_property(type, "_outcome", outcome_of);
  add_property(type, "_tracked", tracked_of);
  add_method<nb::handle>(type, "_add_callback", add_callback);
  add_method<Engine&>(type, "_belongs_to", [](Task& task, Engine& engine) {
    return task.engine_serial == engine.serial;
  });
  add_method(type, "_cancel", cancel);
  add_method(type, "_rearm", [](Task& task) { task.rearm(); });
  add_method(type, "_invoke", [](Task& task) {
    PyObject* result = task.invoke();
    if (!result) throw nb::python_error();
    return nb::steal(result);
  });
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

nb::object Task::create(Call call, bool may_be_native) {
  if (may_be_native) call.native = prepare_native(call);
  call.torch = torch_modes();
  CallSite site = CallSite::here();
  nb::object object = nb::steal(future_type->tp_alloc(future_type, 0));  // zeroed: pending
  if (!object.is_valid()) throw nb::python_error();
  Task& task = of(object.ptr());
  task.id = kUnsubmitted;
  new (&task.held) Held{std::move(call), std::move(site), {}, {}, {}};
  return object;
}

PyObject* Task::invoke() {
  const Call& call = held.call;
  if (call.native) {
    without_gil([&] { call.native->run(); });
    return call.native->result().release().ptr();
  }
  return call_in_context(call.context.ptr(), call.fn.ptr(), call.args.ptr(), call.kwnames.ptr());
}

void Task::release_call() {
  if (kept) return;
  nb::object result = held.call.native && state == State::done ? outcome_of(*this) : nb::object();
  Call dropped;  // dies after the guard: a finalizer may run any code
  nb::ft_object_guard guard(object());
  if (result.is_valid()) held.outcome = std::move(result);
  dropped = std::move(held.call);
}

void Task::settle(State final_state, nb::object outcome) {
  nb::ft_object_guard guard(object());
  held.outcome = std::move(outcome);
  state = final_state;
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
  nb::object dropped;
  nb::ft_object_guard guard(object());
  dropped = std::move(held.outcome);
  record = nullptr;
  linked = false;
  engine_serial = 0;
  id = kUnsubmitted;
  state.store(State::pending, std::memory_order_release);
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
  future_type = task_type = reinterpret_cast<PyTypeObject*>(type);
  add_members(type);
  module.attr("Task") = nb::handle(type);
  module.def("make_task", make_task);
  module.def("set_future_type", [](nb::type_object subclass) {
    future_type = reinterpret_cast<PyTypeObject*>(subclass.release().ptr());
  });
  module.def("set_div_grad", [](nb::object fn) { div_grad_function = fn.release().ptr(); });
}

}  // namespace tensormap::bindings
