// What a task inherits from the thread that submits it: context variables (NumPy's error state is
// one) and torch's modes, which are per thread.
#pragma once

#include <cstdint>

#include "bindings/python.h"

namespace tensormap::bindings {

// Grows with each import: a cheap sign that a library may have been loaded.
Py_ssize_t module_count();

enum TorchModes : uint8_t { kTorchLoaded = 1, kGradEnabled = 2, kInferenceMode = 4 };

// The calling thread's modes, or 0 while torch is not imported.
uint8_t torch_modes();

// The caller's context, with no `with Runtime()` block open, so that @tm.task functions run inline
// in it. Tasks share it: nothing may enter it.
nb::object task_context();

// Gives the same `task_context()` again for as long as the caller's variables stay the same.
class ContextCache {
 public:
  nb::object get();
  void clear();

 private:
  nb::ft_mutex mutex_;  // guards both; no object is released under it
  nb::object variables_, context_;
};

// Calls `fn` in a copy of `context`. Null with an exception set if it raises.
PyObject* call_in_context(PyObject* context, PyObject* fn, PyObject* args, PyObject* kwnames);

void bind_ambient(nb::module_ module);

}  // namespace tensormap::bindings
