// A NumPy allocator on top of the default one, which asks for huge pages. It adds two things:
//
// Alignment. A block starts on a huge page, or the ends of each would take 512 small faults.
//
// Reuse. Two outputs freed together exceed malloc's trim threshold, so it returns them to the
// system, and a loop faults every page in again on every call: ten times the kernel's own time at
// 1024² float32. So the last two blocks are kept, if they are of a size that malloc itself keeps.
#include "bindings/kernels/output_memory.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <new>

namespace tensormap::bindings {
namespace {

constexpr size_t kLine = 64, kHugePage = 2 << 20;
constexpr size_t kSmallest = 128 << 10, kKeptBelow = 32 << 20;

// Lies just before the data.
struct Header {
  void* allocation;
  size_t bytes;
};

// No lock, so a fork can find none held. Whoever takes a block out of a slot owns it.
constinit std::atomic<Header*> kept[2] = {};

size_t alignment_for(size_t bytes) { return bytes < kHugePage ? kLine : kHugePage; }
size_t padded(size_t bytes) { return bytes + sizeof(Header) + alignment_for(bytes); }

const PyDataMemAllocator& numpy_allocator() {
  void* const handler = PyCapsule_GetPointer(PyDataMem_DefaultHandler, "mem_handler");
  return static_cast<PyDataMem_Handler*>(handler)->allocator;
}

void release(Header* block) {
  const PyDataMemAllocator& numpy = numpy_allocator();
  if (block) numpy.free(numpy.ctx, block->allocation, padded(block->bytes));
}

void* allocate(void*, size_t bytes) {
  for (std::atomic<Header*>& slot : kept) {
    Header* const block = slot.exchange(nullptr);
    if (block && block->bytes == bytes) return block + 1;
    if (block) release(slot.exchange(block));
  }
  const PyDataMemAllocator& numpy = numpy_allocator();
  char* const allocation = static_cast<char*>(numpy.malloc(numpy.ctx, padded(bytes)));
  if (!allocation) return nullptr;
  char* data = allocation + sizeof(Header);
  data += -reinterpret_cast<uintptr_t>(data) % alignment_for(bytes);
  return new (data - sizeof(Header)) Header{allocation, bytes} + 1;
}

void deallocate(void*, void* data, size_t) {
  if (!data) return;
  Header* block = static_cast<Header*>(data) - 1;
  if (block->bytes < kKeptBelow) {
    for (std::atomic<Header*>& slot : kept) {
      if (block) block = slot.exchange(block);
    }
  }
  release(block);
}

void* allocate_zeros(void*, size_t count, size_t item) {
  void* const data = allocate(nullptr, count * item);  // NumPy has checked the product
  return data ? std::memset(data, 0, count * item) : nullptr;
}

void* reallocate(void*, void* old, size_t bytes) {
  void* const data = allocate(nullptr, bytes);
  if (!data || !old) return data;
  std::memcpy(data, old, std::min(bytes, static_cast<Header*>(old)[-1].bytes));
  deallocate(nullptr, old, 0);
  return data;
}

PyDataMem_Handler handler = {
    "tensormap_outputs", 1, {nullptr, allocate, allocate_zeros, reallocate, deallocate}};

}  // namespace

OutputMemory::OutputMemory(size_t bytes) {
  if (bytes < kSmallest) return;
  const nb::object current = nb::steal(PyDataMem_GetHandler());
  if (!current) throw nb::python_error();
  if (current.ptr() != PyDataMem_DefaultHandler) return;
  previous_ = nb::steal(PyDataMem_SetHandler(nb::capsule(&handler, "mem_handler").ptr()));
  if (!previous_) throw nb::python_error();
}

OutputMemory::~OutputMemory() {
  if (!previous_) return;
  if (!nb::steal(PyDataMem_SetHandler(previous_.ptr()))) PyErr_WriteUnraisable(nullptr);
}

}  // namespace tensormap::bindings
