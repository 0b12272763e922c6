// tm.In, tm.Out, tm.InOut and tm.Reduce. They are native types because a task makes several and
// drops them.
#pragma once

#include <cstdint>

#include "bindings/python.h"

namespace tensormap::bindings {

enum class Mode : uint8_t { none, in, out, inout, reduce };
inline constexpr int kModes = 5;

const char* name_of(Mode mode);

struct Mark {
  PyObject ob_base;
  PyObject* value;
  PyObject* op;  // of a Reduce that was given one; otherwise null
};

extern PyTypeObject* mark_types[kModes];  // by Mode

// Mode::none for a type that is not a mark's.
inline Mode mode_of_type(const void* type) {
  for (int mode = 1; mode < kModes; ++mode) {
    if (type == mark_types[mode]) return static_cast<Mode>(mode);
  }
  return Mode::none;
}

inline Mode mode_of_mark(PyObject* object) { return mode_of_type(Py_TYPE(object)); }

inline PyObject* value_of_mark(PyObject* mark) { return reinterpret_cast<Mark*>(mark)->value; }

// Numbers, strings and None: values that nothing can be written into.
inline bool is_scalar(PyObject* object) {
  if (PyArray_CheckExact(object)) return false;
  return object == Py_None || PyLong_CheckExact(object) || PyFloat_CheckExact(object) ||
         PyBool_Check(object) || PyUnicode_CheckExact(object) || PyComplex_CheckExact(object) ||
         // An element of a structured array is a view into it.
         (PyArray_IsScalar(object, Generic) && !PyArray_IsScalar(object, Void));
}

// `value` with the mark that its parameter is annotated with, unless the caller chose one.
nb::object annotate(Mode mode, PyObject* value);

// Warns if `output` is an array whose memory has no holder but the one that passes it here.
void warn_if_copy(PyObject* output);

void bind_marks(nb::module_ module);

}  // namespace tensormap::bindings
