#include "bindings/calls/marks.h"

#include "bindings/calls/call_site.h"
#include "bindings/calls/objects.h"

namespace tensormap::bindings {

PyTypeObject* mark_types[kModes];

namespace {

PyObject* check_op = nullptr;  // raises for what is no op of a reduction

PyObject* make_mark(PyTypeObject* type, PyObject* value, PyObject* op) {
  const char* name = type->tp_name + sizeof "tensormap";
  if (mode_of_mark(value) != Mode::none) {
    return PyErr_Format(PyExc_TypeError, "%s: the argument is marked already, as %s", name,
                        name_of(mode_of_mark(value)));
  }
  if (type != mark_types[static_cast<int>(Mode::in)] && is_scalar(value)) {
    return PyErr_Format(PyExc_TypeError,
                        "%s: a scalar (%s) cannot be written to; for one element of an array, "
                        "pass a view such as a[i, j, ...] or a[i : i + 1]",
                        name, Py_TYPE(value)->tp_name);
  }
  Mark* mark = PyObject_New(Mark, type);
  if (!mark) return nullptr;
  mark->value = Py_NewRef(value);
  mark->op = Py_XNewRef(op);
  return reinterpret_cast<PyObject*>(mark);
}

PyObject* call_mark_type(PyObject* type, PyObject* const* args, size_t nargsf, PyObject* kwnames) {
  auto* mark_type = reinterpret_cast<PyTypeObject*>(type);
  const Py_ssize_t positional = PyVectorcall_NARGS(nargsf);
  const Py_ssize_t keywords = kwnames ? PyTuple_GET_SIZE(kwnames) : 0;
  if (positional == 1 && keywords == 0) return make_mark(mark_type, args[0], nullptr);
  if (mode_of_type(type) != Mode::reduce) {
    return PyErr_Format(PyExc_TypeError, "%s takes one positional argument", mark_type->tp_name);
  }
  if (positional == 0 || positional + keywords != 2 ||
      (keywords && PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(kwnames, 0), "op") != 0)) {
    return PyErr_Format(PyExc_TypeError, "%s takes an array, and then op", mark_type->tp_name);
  }
  if (args[1] == Py_None) return make_mark(mark_type, args[0], nullptr);
  if (!nb::steal(PyObject_CallOneArg(check_op, args[1])).is_valid()) return nullptr;
  return make_mark(mark_type, args[0], args[1]);
}

void dealloc_mark(PyObject* mark) {
  PyTypeObject* type = Py_TYPE(mark);
  Py_DECREF(value_of_mark(mark));
  Py_XDECREF(reinterpret_cast<Mark*>(mark)->op);
  PyObject_Free(mark);
  Py_DECREF(type);
}

PyObject* repr_mark(PyObject* mark) {
  return PyUnicode_FromFormat("%s(%R)", name_of(mode_of_mark(mark)), value_of_mark(mark));
}

PyObject* op_of_mark(PyObject* mark, void*) {
  PyObject* op = reinterpret_cast<Mark*>(mark)->op;
  return Py_NewRef(op ? op : Py_None);
}

void add_mark_type(nb::module_ module, Mode mode, const char* full_name, const char* doc) {
  static PyGetSetDef properties[] = {
      {"op", op_of_mark, nullptr, "The ufunc that was given, or None for np.add.", nullptr},
      {"value", [](PyObject* mark, void*) { return Py_NewRef(value_of_mark(mark)); }, nullptr,
       "The object that is marked.", nullptr},
      {}};
  static PyMethodDef methods[] = {
      {"__class_getitem__", Py_GenericAlias, METH_O | METH_CLASS, "The mark as an annotation."},
      {}};
  PyType_Slot slots[] = {{Py_tp_dealloc, reinterpret_cast<void*>(dealloc_mark)},
                         {Py_tp_repr, reinterpret_cast<void*>(repr_mark)},
                         {Py_tp_getset, mode == Mode::reduce ? properties : properties + 1},
                         {Py_tp_methods, methods},
                         {Py_tp_doc, const_cast<char*>(doc)},
                         {}};
  PyType_Spec spec{full_name, sizeof(Mark), 0,
                   Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  PyObject* type = PyType_FromSpec(&spec);
  if (!type) throw nb::python_error();
  mark_types[static_cast<int>(mode)] = reinterpret_cast<PyTypeObject*>(type);
  reinterpret_cast<PyTypeObject*>(type)->tp_vectorcall = call_mark_type;
  module.attr(name_of(mode)) = nb::handle(type);
}

}  // namespace

const char* name_of(Mode mode) {
  constexpr const char* names[] = {"", "In", "Out", "InOut", "Reduce"};
  return names[static_cast<int>(mode)];
}

nb::object annotate(Mode mode, PyObject* value) {
  const bool nothing_to_mark = value == Py_None || (mode == Mode::in && is_scalar(value));
  if (mode == Mode::none || nothing_to_mark || mode_of_mark(value) != Mode::none) {
    return nb::borrow(value);
  }
  return checked(make_mark(mark_types[static_cast<int>(mode)], value, nullptr));
}

void warn_if_copy(PyObject* output) {
  // Fancy indexing gives a new array, or a view of one.
  while (output && Py_REFCNT(output) == 1 && PyArray_Check(output)) {
    auto* array = reinterpret_cast<PyArrayObject*>(output);
    if (PyArray_CHKFLAGS(array, NPY_ARRAY_OWNDATA)) {
      const char* message =
          "an output is a copy that nobody else holds, so writing it changes no other array "
          "(indexing with a list, an array or a mask makes a copy; a slice makes a view, "
          "except of a Zarr array)";
      if (PyErr_WarnEx(PyExc_RuntimeWarning, message, CallSite::here().depth + 1) < 0) {
        throw nb::python_error();
      }
      return;
    }
    output = PyArray_BASE(array);
  }
}

void bind_marks(nb::module_ module) {
  module.def("set_op_check", [](nb::object check) { check_op = check.release().ptr(); });
  add_mark_type(module, Mode::in, "tensormap.In",
                "In(value, /)\n--\n\n"
                "Mark an argument that the task only reads. The task gets the value itself.\n\n"
                ">>> a = np.arange(4)\n"
                ">>> with tm.Runtime() as rt:\n"
                "...     total = rt.submit(np.sum, tm.In(a))\n"
                ">>> int(total.result())\n6\n");
  add_mark_type(module, Mode::out, "tensormap.Out",
                "Out(value, /)\n--\n\n"
                "Mark an argument that the task overwrites wholly, and does not read.\n\n"
                ">>> a = np.zeros(4)\n"
                ">>> with tm.Runtime() as rt:\n"
                "...     _ = rt.submit(np.copyto, tm.Out(a[::2]), 1.0)\n"
                ">>> a\narray([1., 0., 1., 0.])\n");
  add_mark_type(module, Mode::inout, "tensormap.InOut",
                "InOut(value, /)\n--\n\n"
                "Mark an argument that the task may read and write.\n\n"
                ">>> log = []\n"
                ">>> with tm.Runtime() as rt:\n"
                "...     _ = [rt.submit(list.append, tm.InOut(log), i) for i in range(3)]\n"
                ">>> log\n[0, 1, 2]\n");
  add_mark_type(module, Mode::reduce, "tensormap.Reduce",
                "Reduce(value, /, op=None)\n--\n\n"
                "Mark an array that many tasks accumulate into at the same time.\n\n"
                "The task gets a private array that holds the identity of `op`, a NumPy ufunc\n"
                "that is np.add by default. That array is then folded into `value`, in the order\n"
                "of submission.\n\n"
                ">>> total = np.zeros(2)\n"
                ">>> with tm.Runtime() as rt:\n"
                "...     _ = [rt.submit(np.copyto, tm.Reduce(total), i) for i in range(4)]\n"
                ">>> total\narray([6., 6.])\n");
}

}  // namespace tensormap::bindings
