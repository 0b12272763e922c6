#include "bindings/runtime/ambient.h"

#include <atomic>
#include <utility>

#include "bindings/runtime/host.h"

namespace tensormap::bindings {
namespace {

PyObject* modules = nullptr;
PyObject* current_scope = nullptr;

std::atomic<Py_ssize_t> modules_searched{0};
std::atomic<PyObject*> is_grad_enabled{nullptr}, is_inference_mode_enabled{nullptr};

void look_for_torch() {
  const Py_ssize_t count = module_count();
  if (modules_searched.load() == count) return;
  const nb::object torch = nb::borrow<nb::dict>(modules).get("torch", nb::none());
  nb::object grad = nb::getattr(torch, "is_grad_enabled", nb::none());
  nb::object inference = nb::getattr(torch, "is_inference_mode_enabled", nb::none());
  if (!grad.is_none() && !inference.is_none()) {
    is_inference_mode_enabled = inference.release().ptr();
    is_grad_enabled = grad.release().ptr();
  }
  modules_searched = count;
}

bool ask(PyObject* question) { return nb::handle(question)().ptr() == Py_True; }

nb::object checked(PyObject* object) {
  if (!object) throw nb::python_error();
  return nb::steal(object);
}

// A fresh copy of a context refers to one object: an immutable map, which is replaced whenever a
// variable is set. Should an interpreter hold anything else, this returns no object.
nb::object current_variables() {
  struct Found {
    PyObject* object = nullptr;
    int count = 0;
  } found;
  const auto visit = [](PyObject* object, void* argument) {
    auto& seen = *static_cast<Found*>(argument);
    seen = {object, seen.count + 1};
    return 0;
  };
  const nb::object copy = checked(PyContext_CopyCurrent());
  Py_TYPE(copy.ptr())->tp_traverse(copy.ptr(), visit, &found);
  return found.count == 1 ? nb::borrow(found.object) : nb::object();
}

}  // namespace

Py_ssize_t module_count() { return PyDict_Size(modules); }

uint8_t torch_modes() {
  if (!is_grad_enabled) look_for_torch();
  if (!is_grad_enabled) return 0;
  if (ask(is_grad_enabled)) return kTorchLoaded | kGradEnabled;
  return kTorchLoaded | (ask(is_inference_mode_enabled) ? kInferenceMode : 0);
}

nb::object task_context() {
  nb::object context = checked(PyContext_CopyCurrent());
  if (PyContext_Enter(context.ptr()) < 0) throw nb::python_error();
  PyObject* token = PyContextVar_Set(current_scope, Py_None);
  PyContext_Exit(context.ptr());
  checked(token);
  return context;
}

nb::object ContextCache::get() {
  nb::object variables = current_variables();
  {
    nb::ft_lock_guard guard(mutex_);
    if (variables.is_valid() && variables.is(variables_)) return context_;
  }
  const nb::object context = task_context();
  nb::object old = context;
  nb::ft_lock_guard guard(mutex_);
  std::swap(variables_, variables);
  std::swap(context_, old);
  return context;
}

void ContextCache::clear() {
  nb::object variables, context;
  nb::ft_lock_guard guard(mutex_);
  std::swap(variables_, variables);
  std::swap(context_, context);
}

PyObject* call_in_context(PyObject* context, PyObject* fn, PyObject* args, PyObject* kwnames) {
  const nb::object copy = nb::steal(PyContext_Copy(context));
  if (!copy.is_valid() || PyContext_Enter(copy.ptr()) < 0) return nullptr;
  const Py_ssize_t count = PyTuple_GET_SIZE(args) - (kwnames ? PyTuple_GET_SIZE(kwnames) : 0);
  PyObject* const* values = reinterpret_cast<PyTupleObject*>(args)->ob_item;
  PyObject* result = park_at_exit([&] { return PyObject_Vectorcall(fn, values, count, kwnames); });
  if (PyContext_Exit(copy.ptr()) < 0) Py_CLEAR(result);
  return result;
}

void bind_ambient(nb::module_ module) {
  modules = Py_NewRef(PyImport_GetModuleDict());
  current_scope = PyContextVar_New("tensormap.scope", Py_None);
  if (!current_scope) throw nb::python_error();
  module.attr("current_scope") = nb::handle(current_scope);
}

}  // namespace tensormap::bindings
