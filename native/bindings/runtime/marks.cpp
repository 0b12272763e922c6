#include "bindings/runtime/marks.h"

#include "bindings/runtime/call_site.h"

namespace tensormap::bindings {

PyTypeObject* mark_types[4];

namespace {

PyObject* make_mark(PyTypeObject* type, PyObject* value) {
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
  if (mark) mark->value = Py_NewRef(value);
  return reinterpret_cast<PyObject*>(mark);
}

PyObject* call_mark_type(PyObject* type, PyObject* const* args, size_t nargsf, PyObject* kwnames) {
  auto* mark_type = reinterpret_cast<PyTypeObject*>(type);
  if (PyVectorcall_NARGS(nargsf) != 1 || (kwnames && PyTuple_GET_SIZE(kwnames))) {
    return PyErr_Format(PyExc_TypeError, "%s takes one positional argument", mark_type->tp_name);
  }
  return make_mark(mark_type, args[0]);
}

void dealloc_mark(PyObject* mark) {
  PyTypeObject* type = Py_TYPE(mark);
  Py_DECREF(value_of_mark(mark));
  PyObject_Free(mark);
  Py_DECREF(type);
}

PyObject* repr_mark(PyObject* mark) {
  return PyUnicode_FromFormat("%s(%R)", name_of(mode_of_mark(mark)), value_of_mark(mark));
}

void add_mark_type(nb::module_ module, Mode mode, const char* full_name, const char* doc) {
  static PyGetSetDef properties[] = {
      {"value", [](PyObject* mark, void*) { return Py_NewRef(value_of_mark(mark)); }, nullptr,
       "The object that is marked.", nullptr},
      {}};
  static PyMethodDef methods[] = {
      {"__class_getitem__", Py_GenericAlias, METH_O | METH_CLASS, "The mark as an annotation."},
      {}};
  PyType_Slot slots[] = {{Py_tp_dealloc, reinterpret_cast<void*>(dealloc_mark)},
                         {Py_tp_repr, reinterpret_cast<void*>(repr_mark)},
                         {Py_tp_getset, properties},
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

// Gives `value` the mark that its parameter is annotated with, unless the caller chose one.
nb::object annotate(nb::handle type, PyObject* value) {
  if (type.is_none() || value == Py_None || mode_of_mark(value) != Mode::none) {
    return nb::borrow(value);
  }
  const bool reads = type.is(reinterpret_cast<PyObject*>(mark_types[static_cast<int>(Mode::in)]));
  if (reads && is_scalar(value)) return nb::borrow(value);
  if (!reads) warn_if_copy(value);
  PyObject* mark = make_mark(reinterpret_cast<PyTypeObject*>(type.ptr()), value);
  if (!mark) throw nb::python_error();
  return nb::steal(mark);
}

nb::object annotate_position(nb::handle marks, nb::handle rest, nb::handle args, Py_ssize_t i) {
  const bool named = i < PyTuple_GET_SIZE(marks.ptr());
  return annotate(named ? PyTuple_GET_ITEM(marks.ptr(), i) : rest.ptr(),
                  PyTuple_GET_ITEM(args.ptr(), i));
}

nb::tuple mark_positional(nb::tuple marks, nb::handle rest, nb::tuple args) {
  auto marked = nb::steal<nb::tuple>(PyTuple_New(args.size()));
  if (!marked.is_valid()) throw nb::python_error();
  for (size_t i = 0; i < args.size(); ++i) {
    PyTuple_SET_ITEM(marked.ptr(), i, annotate_position(marks, rest, args, i).release().ptr());
  }
  return marked;
}

// scope.submit(fn, *mark_positional(marks, rest, args)), with no tuple in between.
nb::object submit_marked(nb::handle scope, nb::handle fn, nb::tuple marks, nb::handle rest,
                         nb::tuple args) {
  static PyObject* const submit = PyUnicode_InternFromString("submit");
  constexpr size_t kMost = 16;
  if (args.size() > kMost) return scope.attr(submit)(fn, *mark_positional(marks, rest, args));
  nb::object held[kMost];
  PyObject* values[kMost + 2] = {scope.ptr(), fn.ptr()};
  for (size_t i = 0; i < args.size(); ++i) {
    held[i] = annotate_position(marks, rest, args, i);
    values[i + 2] = held[i].ptr();
  }
  PyObject* future = PyObject_VectorcallMethod(submit, values, args.size() + 2, nullptr);
  if (!future) throw nb::python_error();
  return nb::steal(future);
}

nb::dict mark_keywords(nb::dict marks, nb::handle rest, nb::dict kwargs) {
  nb::dict marked;
  PyObject *name, *value;
  for (Py_ssize_t position = 0; PyDict_Next(kwargs.ptr(), &position, &name, &value);) {
    marked[nb::handle(name)] = annotate(marks.get(name, rest), value);
  }
  return marked;
}

}  // namespace

const char* name_of(Mode mode) {
  constexpr const char* names[] = {"", "In", "Out", "InOut"};
  return names[static_cast<int>(mode)];
}

bool is_scalar(PyObject* object) {
  if (PyArray_CheckExact(object)) return false;
  return object == Py_None || PyLong_CheckExact(object) || PyFloat_CheckExact(object) ||
         PyBool_Check(object) || PyUnicode_CheckExact(object) || PyComplex_CheckExact(object) ||
         // An element of a structured array is a view into it.
         (PyArray_IsScalar(object, Generic) && !PyArray_IsScalar(object, Void));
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
  module.def("mark_positional", mark_positional, nb::arg("marks"), nb::arg("rest").none(),
             nb::arg("args"));
  module.def("submit_marked", submit_marked, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
             nb::arg());
  module.def("mark_keywords", mark_keywords, nb::arg("marks"), nb::arg("rest").none(),
             nb::arg("kwargs"));
  module.def("warn_if_copy", [](nb::handle mark) {
    const Mode mode = mode_of_mark(mark.ptr());
    if (mode == Mode::out || mode == Mode::inout) warn_if_copy(value_of_mark(mark.ptr()));
  });
}

}  // namespace tensormap::bindings
