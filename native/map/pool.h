// Objects that are named by 32-bit ids and never move. Released ids are handed out again.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <new>
#include <type_traits>
#include <utility>

#include "map/arena.h"

namespace tensormap {

using Id = uint32_t;
inline constexpr Id kNoId = UINT32_MAX;

// It copies nothing, and once large it grows by an eighth at a time, so its peak is close to its
// size. Released objects are chained through their member `kLink`.
template <class T, Id T::* kLink>
class Pool {
  static_assert(std::is_trivially_destructible_v<T>);

 public:
  static constexpr size_t kChunk = sizeof(T) > 256 ? 4 : 64;

  // It takes up to `planned` objects from the arena's block, as they are needed.
  Pool(Arena& arena, size_t planned) : arena_(arena), planned_(chunks_for(planned) * kChunk) {
    chunks_.reserve(chunks_for(planned));
  }
  Pool(const Pool&) = delete;
  ~Pool() {
    for (const auto& [memory, bytes] : slabs_) arena_.deallocate(memory, bytes);
  }
  static size_t bytes_for(size_t planned) {
    return chunks_for(planned) * table_bytes<T>(kChunk) + table_bytes<T*>(chunks_for(planned));
  }

  T& operator[](Id id) { return chunks_[id / kChunk][id % kChunk]; }
  const T& operator[](Id id) const { return chunks_[id / kChunk][id % kChunk]; }

  // Starts to load the first `bytes` of an object, so that its cache misses come all at once.
  void prefetch(Id id, size_t bytes = sizeof(T)) const {
    const auto* start = reinterpret_cast<const char*>(&(*this)[id]);
    for (size_t i = 0; i < bytes; i += 64) __builtin_prefetch(start + i);
    __builtin_prefetch(start + bytes - 1);
  }

  size_t size() const { return size_; }
  size_t planned() const { return planned_; }
  size_t spare() const { return room() - size_; }  // calls of acquire() that allocate nothing
  Id end() const { return made_; }                 // every id ever handed out is below this

  void make_room(size_t count) {
    while (spare() < count) grow();
  }

  // A reused object is as it was when it was released, but for its link.
  Id acquire() {
    make_room(1);
    ++size_;
    if (released_ != kNoId) return std::exchange(released_, (*this)[released_].*kLink);
    new (&(*this)[made_]) T();
    return made_++;
  }

  void release(Id id) noexcept {
    (*this)[id].*kLink = std::exchange(released_, id);
    --size_;
  }

 private:
  static constexpr size_t kMaxSize = size_t{1} << 30;  // leaves an id two bits for flags

  static size_t chunks_for(size_t count) { return (count + kChunk - 1) / kChunk; }
  size_t room() const { return chunks_.size() * kChunk; }

  [[gnu::noinline]] void grow() {
    if (void* chunk = room() < planned_ ? arena_.take(kChunk * sizeof(T)) : nullptr) {
      return chunks_.push_back(static_cast<T*>(chunk));
    }
    const size_t beyond = room() - std::min(room(), planned_);
    const size_t wanted = std::max({kChunk, beyond / 8, std::min(beyond, kHugePage / sizeof(T))});
    const size_t bytes = Arena::heap_size(wanted * sizeof(T)), more = bytes / sizeof(T) / kChunk;
    if (room() + more * kChunk > kMaxSize) throw std::bad_alloc();
    chunks_.reserve(chunks_.size() + more);
    slabs_.reserve(slabs_.size() + 1);
    T* const slab = static_cast<T*>(arena_.allocate(bytes));
    slabs_.emplace_back(slab, bytes);
    for (size_t i = 0; i < more; ++i) chunks_.push_back(slab + i * kChunk);
  }

  Arena& arena_;
  const size_t planned_;
  Table<T*> chunks_{arena_};
  Table<std::pair<void*, size_t>> slabs_{arena_};  // those on the heap
  Id made_ = 0, size_ = 0, released_ = kNoId;
};

}  // namespace tensormap
