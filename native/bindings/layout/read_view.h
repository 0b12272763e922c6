// The strided parts of an object that has memory, whichever protocol it speaks.
#pragma once

#include <functional>

#include "bindings/layout/described.h"

namespace tensormap::bindings {

// Python's sizes are longs, and on macOS an int64_t is a long long. Only libraries write them.
inline const int64_t* as_int64(const Py_ssize_t* sizes) {
  static_assert(sizeof(Py_ssize_t) == sizeof(int64_t));
  return reinterpret_cast<const int64_t*>(sizes);
}

// The view's first part is its own elements; others are the same elements in a file, or a mask.
using PartSink = std::function<void(const Strided&)>;
ViewInfo read_view(PyObject* object, const PartSink& sink);

// The fast paths, which the callers try first.

// An ndarray of no subclass, whose memory NumPy allocated; or null.
inline PyArrayObject* as_plain_array(PyObject* object) {
  if (!PyArray_CheckExact(object)) return nullptr;
  auto* array = reinterpret_cast<PyArrayObject*>(object);
  PyObject* base = PyArray_BASE(array);
  const bool plain =
      !base || (PyArray_CheckExact(base) && !PyArray_BASE(reinterpret_cast<PyArrayObject*>(base)));
  return plain ? array : nullptr;
}

inline Strided strided_of(PyArrayObject* array) {
  return {{},
          reinterpret_cast<int64_t>(PyArray_DATA(array)),
          PyArray_ITEMSIZE(array),
          static_cast<size_t>(PyArray_NDIM(array)),
          as_int64(PyArray_DIMS(array)),
          as_int64(PyArray_STRIDES(array))};
}

inline PyTypeObject* described_type = nullptr;

// A LogicalTensor or a Region; or null.
inline const Described* as_described(PyObject* object) {
  if (!PyObject_TypeCheck(object, described_type) || !nb::inst_ready(object)) return nullptr;
  return nb::inst_ptr<Described>(object);
}

}  // namespace tensormap::bindings
