// For `tensormap run --verify`, which compares arrays between runs. What `np.empty` returns would
// differ by chance, and NumPy keeps small blocks in a cache that no setting of malloc reaches.
#include "bindings/module.h"

namespace tensormap::bindings {
namespace {

PyDataMemAllocator* numpy_allocator = nullptr;

void* allocate_zeros(void* context, size_t bytes) {
  return numpy_allocator->calloc(context, bytes, 1);
}

// It edits the default allocator, since one that is set anew holds for one thread's context only.
void zero_new_arrays() {
  void* const handler = PyCapsule_GetPointer(PyDataMem_DefaultHandler, "mem_handler");
  if (!handler) throw nb::python_error();
  numpy_allocator = &static_cast<PyDataMem_Handler*>(handler)->allocator;
  numpy_allocator->malloc = allocate_zeros;
}

}  // namespace

void bind_verify(nb::module_ module) { module.def("zero_new_arrays", zero_new_arrays); }

}  // namespace tensormap::bindings
