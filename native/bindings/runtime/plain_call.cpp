#include "bindings/runtime/plain_call.h"

#include <algorithm>
#include <span>

#include "bindings/layout/views.h"
#include "bindings/runtime/foreign.h"

namespace tensormap::bindings {
namespace {

PyObject *ufunc_type = nullptr, *array_function_type = nullptr;
PyObject* task_attribute = nullptr;  // on the functions that tensormap has wrapped

// True for a function that brings no array and no marks of its own.
bool is_plain_function(PyObject* fn) {
  if (PyFunction_Check(fn)) {
    const auto* function = reinterpret_cast<PyFunctionObject*>(fn);
    const int flags = reinterpret_cast<PyCodeObject*>(function->func_code)->co_flags;
    if (flags & (CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR)) return false;
    return !function->func_dict || PyDict_Contains(function->func_dict, task_attribute) == 0;
  }
  if (PyCFunction_Check(fn)) {
    PyObject* self = PyCFunction_GET_SELF(fn);
    return !self || PyModule_Check(self);
  }
  auto* type = reinterpret_cast<PyObject*>(Py_TYPE(fn));
  return type == ufunc_type || type == array_function_type || PyType_Check(fn) || is_foreign(fn);
}

bool is_atom(PyObject* object) {
  return is_scalar(object) || PyBytes_CheckExact(object) || PySlice_Check(object) ||
         PyRange_Check(object) || PyArray_DescrCheck(object) || object == Py_Ellipsis ||
         is_plain_function(object);
}

// True if there is surely nothing to track in `object`.
bool is_inert(PyObject* object) {
  if (!PyTuple_CheckExact(object) && !PyList_CheckExact(object)) return is_atom(object);
  nb::ft_object_guard guard(object);
  const std::span items(PySequence_Fast_ITEMS(object), PySequence_Fast_GET_SIZE(object));
  return std::ranges::all_of(items, is_atom);
}

bool has_inert_defaults(PyObject* fn) {
  if (!PyFunction_Check(fn)) return true;
  const auto* function = reinterpret_cast<PyFunctionObject*>(fn);
  if (function->func_defaults && !is_inert(function->func_defaults)) return false;
  if (!function->func_kwdefaults) return true;
  return is_inert(nb::borrow<nb::dict>(function->func_kwdefaults).values().ptr());
}

bool is_writable(PyObject* array) {
  return PyArray_ISWRITEABLE(reinterpret_cast<PyArrayObject*>(array));
}

// Finds the mode of each argument, or returns false.
bool classify(std::span<PyObject* const> arguments, Modes& modes) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    PyObject* argument = arguments[i];
    if (const Mode mark = mode_of_mark(argument); mark != Mode::none) {
      PyObject* value = value_of_mark(argument);
      if (!PyArray_CheckExact(value) || (mark != Mode::in && !is_writable(value))) return false;
      modes.set(i, mark, true);
    } else if (PyArray_CheckExact(argument)) {
      modes.set(i, is_writable(argument) ? Mode::inout : Mode::in, false);
    } else if (!is_inert(argument)) {
      return false;
    }
  }
  return true;
}

}  // namespace

bool read_plain_call(PyObject* const* args, size_t positional, PyObject* kwnames, Call& call,
                     std::vector<Access>& accesses) {
  if (positional == 0 || !is_plain_function(args[0]) || !has_inert_defaults(args[0])) return false;
  const std::span arguments(args + 1, positional - 1 + (kwnames ? PyTuple_GET_SIZE(kwnames) : 0));
  if (arguments.size() > Modes::kMost || !classify(arguments, call.modes)) return false;
  call.fn = nb::borrow(args[0]);
  call.kwnames = nb::borrow(kwnames);
  call.args = nb::steal(PyTuple_New(static_cast<Py_ssize_t>(arguments.size())));
  if (!call.args.is_valid()) throw nb::python_error();
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Mode mode = call.modes.mode(i);
    const bool marked = call.modes.marked(i);
    PyObject* value = marked ? value_of_mark(arguments[i]) : arguments[i];
    if (marked && mode != Mode::in) warn_if_copy(value);
    if (mode != Mode::none) append_accesses(value, mode != Mode::in, accesses);
    PyTuple_SET_ITEM(call.args.ptr(), i, Py_NewRef(value));
  }
  return true;
}

void read_accesses(nb::list views, std::vector<Access>& accesses) {
  for (const nb::handle pair : views) {
    const nb::object view = pair[0];
    if (!append_accesses(view.ptr(), nb::cast<bool>(pair[1]), accesses).is_view) {
      throw nb::type_error("expected a view");
    }
  }
}

void bind_plain_call(nb::module_ module) {
  const nb::module_ numpy = nb::module_::import_("numpy");
  ufunc_type = nb::object(numpy.attr("ufunc")).release().ptr();
  array_function_type = nb::object(numpy.attr("sum")).type().inc_ref().ptr();
  task_attribute = PyUnicode_InternFromString("_tensormap_task");
  module.attr("TASK_ATTRIBUTE") = nb::handle(task_attribute);
  module.def(
      "is_inert", [](nb::handle object) { return is_inert(object.ptr()); }, nb::arg().none());
  module.def("all_unmarked", [](nb::handle values) {
    for (const nb::handle value : values) {
      if (!PyArray_CheckExact(value.ptr()) && !is_inert(value.ptr())) return false;
    }
    return true;
  });
  module.def(
      "inspect_view",
      [](nb::handle object) -> nb::object {
        std::vector<Access> unused;
        const ViewInfo info = append_accesses(object.ptr(), false, unused);
        if (!info.is_view) return nb::none();
        return nb::make_tuple(info.writable, info.on_host, info.logical);
      },
      nb::arg().none());
}

}  // namespace tensormap::bindings
