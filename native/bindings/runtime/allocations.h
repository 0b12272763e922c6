// Numbers the blocks of memory that NumPy arrays own, since a freed one's address comes back.
#pragma once

#include <unordered_map>
#include <vector>

#include "bindings/python.h"

namespace tensormap::bindings {

// The array that owns the memory of `view`, or null if it is no NumPy array's.
inline PyArrayObject* owner_of(PyObject* view) {
  while (view && PyArray_Check(view)) {
    auto* array = reinterpret_cast<PyArrayObject*>(view);
    if (PyArray_CHKFLAGS(array, NPY_ARRAY_OWNDATA)) return array;
    view = PyArray_BASE(array);
  }
  return nullptr;
}

// An array's place and shape as words, which outlive it.
// They are its address; its type's number, or -1 - item size; its axes; its shape; its strides.
constexpr size_t kLongestLayout = 3 + 2 * NPY_MAXDIMS;
inline size_t layout_length(const int64_t* words) { return 3 + 2 * words[2]; }

// Returns the end of what it wrote.
inline int64_t* write_layout(PyArrayObject* array, int64_t* words) {
  const int axes = PyArray_NDIM(array), type = PyArray_TYPE(array);
  *words++ = reinterpret_cast<intptr_t>(PyArray_DATA(array));
  *words++ = PyTypeNum_ISNUMBER(type) ? type : -PyArray_ITEMSIZE(array) - 1;
  *words++ = axes;
  for (int i = 0; i < axes; ++i) {
    words[i] = PyArray_DIM(array, i);
    words[axes + i] = PyArray_STRIDE(array, i);
  }
  return words + 2 * axes;
}

// It keeps nothing alive, and holds no weak reference to an array: NumPy would refuse to resize it.
class Allocations {
 public:
  // From 1 up; 0 if it cannot be known.
  int64_t number(PyArrayObject* owner);
  int64_t number_of_object(PyObject* object);

  // A layout-only array for each number, from 1; None for an object's.
  nb::list owners();

 private:
  struct KnownArray {
    void* data;  // resizing makes another allocation of it
    npy_intp bytes;
    int64_t number;
  };
  struct KnownObject {
    nb::object weak;
    int64_t number = 0;
  };

  nb::ft_mutex mutex_;
  std::unordered_map<uint64_t, KnownArray> arrays_;  // by tag
  std::unordered_map<PyObject*, KnownObject> objects_;
  std::vector<std::vector<int64_t>> layouts_;  // by number
};

void bind_allocations(nb::module_ module);

}  // namespace tensormap::bindings
