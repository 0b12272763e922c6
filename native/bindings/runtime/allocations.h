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

// It keeps no array alive.
class Allocations {
 public:
  // From 1 up; 0 if the view has no owner.
  int64_t number(PyObject* view);

  // A phantom array for each number, from 1.
  nb::list owners();

 private:
  struct Known {
    nb::object weak;
    int64_t number = 0;
  };

  nb::ft_mutex mutex_;
  std::unordered_map<PyObject*, Known> known_;
  Known* last_ = nullptr;
  std::vector<int64_t> layouts_;
  int64_t count_ = 0;
};

void bind_allocations(nb::module_ module);

}  // namespace tensormap::bindings
