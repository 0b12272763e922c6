// The memory of large outputs, whose page faults would otherwise cost more than the kernel.
#pragma once

#include <cstddef>

#include "bindings/python.h"

namespace tensormap::bindings {

// While it lives, an array of `bytes` that this thread asks NumPy for gets such memory. It does
// nothing if that is small, or if the program has given NumPy an allocator of its own.
class OutputMemory {
 public:
  explicit OutputMemory(size_t bytes);
  OutputMemory(const OutputMemory&) = delete;
  ~OutputMemory();

 private:
  nb::object previous_;
};

}  // namespace tensormap::bindings
