// Numbers the blocks of memory that NumPy arrays own, since a freed one's address comes back.
#pragma once

#include <unordered_map>
#include <vector>

#include "bindings/python.h"

namespace tensormap::bindings {

// The array that owns the memory of `view`, or null if it is no NumPy array's.
PyArrayObject* owner_of(PyObject* view);

// An array's place and shape as words, which outlive it.
void append_layout(PyArrayObject* array, std::vector<int64_t>& words);
inline size_t layout_length(const int64_t* words) { return 3 + 2 * words[2]; }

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
