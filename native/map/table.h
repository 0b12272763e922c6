// A vector for data that is read at random. A large one asks for huge pages, as NumPy's arrays do:
// on small pages, most of its cache misses would be misses of the TLB as well.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <memory>
#include <new>
#include <vector>

namespace tensormap {

inline constexpr size_t kHugePage = size_t{2} << 20;

template <class T>
struct TableAllocator {
  using value_type = T;

  TableAllocator() = default;
  template <class U>
  TableAllocator(const TableAllocator<U>&) {}
  bool operator==(const TableAllocator&) const = default;

  static bool is_large(size_t count) { return count * sizeof(T) >= kHugePage / 2; }
  // All that allocate() takes for `count` objects.
  static size_t bytes_for(size_t count) {
    const size_t bytes = count * sizeof(T);
    return is_large(count) ? (bytes + kHugePage - 1) / kHugePage * kHugePage : bytes;
  }

  T* allocate(size_t count) {
    if (!is_large(count)) return std::allocator<T>().allocate(count);
    void* memory = operator new(bytes_for(count), std::align_val_t{kHugePage});
    madvise(memory, bytes_for(count), MADV_HUGEPAGE);  // only advice, so it may fail
    return static_cast<T*>(memory);
  }

  void deallocate(T* memory, size_t count) {
    if (!is_large(count)) return std::allocator<T>().deallocate(memory, count);
    operator delete(memory, std::align_val_t{kHugePage});
  }
};

template <class T>
using Table = std::vector<T, TableAllocator<T>>;

}  // namespace tensormap
