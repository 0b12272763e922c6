#include "bindings/runtime/ambient.h"

#include <atomic>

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

}  // namespace

Py_ssize_t module_count() { return PyDict_Size(modules); }

uint8_t torch_modes() {
  if (!is_grad_enabled) look_for_torch();
  if (!is_grad_enabled) return 0;
  if (ask(is_grad_enabled)) return kTorchLoaded | kGradEnabled;
  return kTorchLoaded | (ask(is_inference_mode_enabled) ? kInferenceMode : 0);
}

PyObject* call_in_context(PyObject* context, PyObject* fn, PyObject* args, PyObject* kwnames) {
  if (PyContext_Enter(context) < 0) return nullptr;
  PyObject* result = nullptr;
  if (PyObject* token = PyContextVar_Set(current_scope, Py_None)) {
    Py_DECREF(token);
    const Py_ssize_t count = PyTuple_GET_SIZE(args) - (kwnames ? PyTuple_GET_SIZE(kwnames) : 0);
    PyObject* const* values = reinterpret_cast<PyTupleObject*>(args)->ob_item;
    result = park_at_exit([&] { return PyObject_Vectorcall(fn, values, count, kwnames); });
  }
  if (PyContext_Exit(context) < 0) Py_CLEAR(result);
  return result;
}

void bind_ambient(nb::module_ module) {
  modules = Py_NewRef(PyImport_GetModuleDict());
  current_scope = PyContextVar_New("tensormap.scope", Py_None);
  if (!current_scope) throw nb::python_error();
  module.attr("current_scope") = nb::handle(current_scope);
}

}  // namespace tensormap::bindings
