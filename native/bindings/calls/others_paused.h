// Stands in for the GIL where a free-threaded interpreter offers no lock.
#pragma once

#include "bindings/python.h"

#if defined(Py_GIL_DISABLED) && PY_VERSION_HEX >= 0x030E0000
#define TENSORMAP_STOPS_THE_WORLD
// The interpreter exports these, and declares them only in its internal headers.
extern "C" PyAPI_FUNC(void) _PyEval_StopTheWorld(PyInterpreterState*);
extern "C" PyAPI_FUNC(void) _PyEval_StartTheWorld(PyInterpreterState*);
#endif

namespace tensormap::bindings {

// NumPy takes no lock to replace an item of an object array, so without a GIL a task could free one
// while it is being looked at. Nothing under this may run Python code or take a lock.
struct OthersPaused {
#ifdef TENSORMAP_STOPS_THE_WORLD
  OthersPaused() { _PyEval_StopTheWorld(PyInterpreterState_Get()); }
  ~OthersPaused() { _PyEval_StartTheWorld(PyInterpreterState_Get()); }
#elif defined(Py_GIL_DISABLED)
  OthersPaused() { throw nb::type_error("arrays of objects need a GIL, or Python 3.14 or later"); }
#else
  OthersPaused() {}
#endif
};

}  // namespace tensormap::bindings
