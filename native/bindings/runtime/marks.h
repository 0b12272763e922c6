// tm.In, tm.Out and tm.InOut. They are native types because a task makes several and drops them.
#pragma once

#include <cstdint>

#include "bindings/python.h"

namespace tensormap::bindings {

enum class Mode : uint8_t { none, in, out, inout };

const char* name_of(Mode mode);

struct Mark {
  PyObject ob_base;
  PyObject* value;
};

extern PyTypeObject* mark_types[4];  // by Mode

// Mode::none for an object that is not a mark.
inline Mode mode_of_mark(PyObject* object) {
  for (int mode = 1; mode < 4; ++mode) {
    if (Py_IS_TYPE(object, mark_types[mode])) return static_cast<Mode>(mode);
  }
  return Mode::none;
}

inline PyObject* value_of_mark(PyObject* mark) { return reinterpret_cast<Mark*>(mark)->value; }

// Numbers, strings and None: values that nothing can be written into.
bool is_scalar(PyObject* object);

// Warns if `output` is an array whose memory has no holder but the one that passes it here.
void warn_if_copy(PyObject* output);

void bind_marks(nb::module_ module);

}  // namespace tensormap::bindings
