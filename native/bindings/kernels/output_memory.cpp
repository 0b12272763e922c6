// A NumPy allocator on top of the default one, which asks for huge pages. It adds three things:
//
// Alignment. A block starts on a huge page, or the ends of each would take 512 small faults.
//
// Placement. A CPU compares only the low 12 bits of addresses when it looks for a store that a load
// must wait for. An output that starts just after an input, modulo 4096, stalls every load and
// takes twice the time. So the data starts as far after the inputs as it can.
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

constexpr size_t kLine = 64, kPage = 4096, kHugePage = 2 << 20;
constexpr size_t kSmallest = 128 << 10, kKeptBelow = 32 << 20;

// Lies just before the data.
struct Header {
  void* allocation;
  size_t bytes;
};

// No lock, so a fork can find none held. Whoever takes a block out of a slot owns it.
constinit std::atomic<Header*> kept[2] = {};

// NumPy passes an allocator nothing but the size.
thread_local size_t wanted_offset = 0;

size_t alignment_for(size_t bytes) { return bytes < kHugePage ? kPage : kHugePage; }
size_t padded(size_t bytes) { return bytes + alignment_for(bytes) + kPage + kLine; }

void* place(void* allocation, size_t bytes) {
  char* data = static_cast<char*>(allocation);
  data += -reinterpret_cast<uintptr_t>(data) % alignment_for(bytes) + kLine + wanted_offset;
  return new (data - sizeof(Header)) Header{allocation, bytes} + 1;
}

// Half a page after one of the inputs: the one that leaves the most room around the others.
size_t offset_clear_of(std::span<const char* const> inputs) {
  size_t best = 0, most_room = 0;
  for (const char* anchor : inputs) {
    const size_t offset = (reinterpret_cast<uintptr_t>(anchor) + kPage / 2) % kPage / kLine * kLine;
    size_t room = kPage;
    for (const char* input : inputs)
      room = std::min(room, (offset - reinterpret_cast<uintptr_t>(input)) % kPage);
    if (room >= most_room) best = offset, most_room = room;
  }
  return best;
}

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
    if (block && block->bytes == bytes) return place(block->allocation, bytes);
    if (block) release(slot.exchange(block));
  }
  const PyDataMemAllocator& numpy = numpy_allocator();
  void* const allocation = numpy.malloc(numpy.ctx, padded(bytes));
  return allocation ? place(allocation, bytes) : nullptr;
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

OutputMemory::OutputMemory(size_t bytes, std::span<const char* const> inputs) {
  if (bytes < kSmallest) return;
  wanted_offset = offset_clear_of(inputs);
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
