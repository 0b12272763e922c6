// Reading the footprints of any Python object that is a view. Nothing is ever copied.
#pragma once

#include <vector>

#include "bindings/python.h"
#include "map/tensor_map.h"

namespace tensormap::bindings {

struct ViewInfo {
  bool is_view = false;
  bool writable = false;
  bool on_host = false;  // false for tensors on a GPU or another device
  bool logical = false;  // there is no memory behind it
};

// Appends the accesses of `object`: none if it is empty, several if it is, say, a file mapping (its
// addresses and its part of the file) or a masked array (data and mask). For an object that is no
// view it appends nothing and raises nothing. It may run Python code, and throws nb::python_error
// for a view that cannot be read, such as a released memoryview.
ViewInfo append_accesses(PyObject* object, bool write, std::vector<Access>& out);

// One byte that stands for the object itself, to track it by identity.
inline Footprint identity_of(PyObject* object) {
  return {{Storage::Kind::object, reinterpret_cast<uintptr_t>(object)}, 0, 1};
}

}  // namespace tensormap::bindings
