#include "map/arena.h"

#include <functional>
#include <memory>
#include <new>

#include "platform/pages.h"

namespace tensormap {
namespace {

std::align_val_t alignment_for(size_t bytes) {
  return std::align_val_t{bytes < kHugePage ? Arena::kAlignment : kHugePage};
}

void* from_heap(size_t bytes) {
  void* memory = operator new(bytes, alignment_for(bytes));
  if (bytes >= kHugePage) platform::advise_huge_pages(memory, bytes);
  return memory;
}

}  // namespace

Arena::Arena(size_t bytes, void* buffer) : borrowed_(buffer) {
  if (bytes == 0) return;
  if (!buffer) buffer = from_heap(bytes);
  block_ = {static_cast<std::byte*>(buffer), bytes};
  if (std::align(kAlignment, 0, buffer, bytes)) {
    unused_ = {static_cast<std::byte*>(buffer), bytes & -kAlignment};
  }
}

Arena::~Arena() {
  if (!borrowed_ && !block_.empty()) operator delete(block_.data(), alignment_for(block_.size()));
}

void* Arena::take(size_t bytes) noexcept {
  if (rounded(bytes) > unused_.size()) return nullptr;
  unused_ = unused_.first(unused_.size() - rounded(bytes));
  return unused_.data() + unused_.size();
}

void* Arena::allocate(size_t bytes) {
  if (void* memory = sealed_ ? nullptr : take(bytes)) return memory;
  void* memory = from_heap(heap_size(bytes));
  heap_bytes_ += heap_size(bytes);
  return memory;
}

void Arena::deallocate(void* memory, size_t bytes) noexcept {
  const std::less<void*> below;
  if (!below(memory, block_.data()) && below(memory, block_.data() + block_.size())) return;
  operator delete(memory, alignment_for(heap_size(bytes)));
  heap_bytes_ -= heap_size(bytes);
}

}  // namespace tensormap
