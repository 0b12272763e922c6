// The memory of large outputs, whose page faults would otherwise cost more than the kernel.
#pragma once

#include <cstddef>
#include <span>

#include "bindings/python.h"

namespace tensormap::bindings {

// While it lives, an array of `bytes` that this thread asks NumPy for gets such memory. It does
// nothing if that is small, or if the program has given NumPy an allocator of its own.
class OutputMemory {
 public:
  // `inputs` are the addresses of the arrays that will be read while it is written.
  OutputMemory(size_t bytes, std::span<const char* const> inputs);
  OutputMemory(const OutputMemory&) = delete;
  ~OutputMemory();

 private:
  nb::object previous_;
};

}  // namespace tensormap::bindings
