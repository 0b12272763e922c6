// Where a map's memory comes from: the heap, or one block that is handed out from the top down.
//
// Nothing returns to the block. Tables take their share at construction, and pools take a chunk
// at a time up to a limit, so the bottom of the block stays free for a cache (neighbour_lists.h).
#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace tensormap {

inline constexpr size_t kHugePage = size_t{2} << 20;

class Arena {
 public:
  static constexpr size_t kAlignment = 64;
  static constexpr size_t rounded(size_t bytes) { return (bytes + kAlignment - 1) & -kAlignment; }

  // With `bytes`, the block is the caller's `buffer`, or for null allocated here.
  explicit Arena(size_t bytes = 0, void* buffer = nullptr);
  Arena(const Arena&) = delete;
  ~Arena();

  size_t memory() const { return block_.size() + heap_bytes_; }
  bool borrowed() const { return borrowed_; }
  std::span<std::byte> unused() const { return unused_; }

  // From the block; null if it has no room.
  void* take(size_t bytes) noexcept;

  // From the block until seal(), and else from the heap.
  void* allocate(size_t bytes);
  void deallocate(void* memory, size_t bytes) noexcept;
  void seal() { sealed_ = true; }

  // All that allocate() takes of the heap. Large amounts ask for huge pages, as NumPy's arrays do:
  // on small pages, most cache misses would be misses of the TLB as well.
  static size_t heap_size(size_t bytes) {
    return bytes < kHugePage / 2 ? bytes : (bytes + kHugePage - 1) & -kHugePage;
  }

 private:
  std::span<std::byte> block_, unused_;
  size_t heap_bytes_ = 0;
  bool borrowed_, sealed_ = false;
};

template <class T>
struct ArenaAllocator {
  using value_type = T;

  ArenaAllocator(Arena& source) : arena(&source) {}
  template <class U>
  ArenaAllocator(const ArenaAllocator<U>& other) : arena(other.arena) {}
  bool operator==(const ArenaAllocator&) const = default;

  T* allocate(size_t count) { return static_cast<T*>(arena->allocate(count * sizeof(T))); }
  void deallocate(T* memory, size_t count) { arena->deallocate(memory, count * sizeof(T)); }

  Arena* arena;
};

template <class T>
using Table = std::vector<T, ArenaAllocator<T>>;

// What a table takes of a block.
template <class T>
constexpr size_t table_bytes(size_t count) {
  return Arena::rounded(count * sizeof(T));
}

}  // namespace tensormap
