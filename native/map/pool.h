// Objects that are named by 32-bit ids and never move. Released ids are handed out again.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <new>
#include <vector>

#include "map/table.h"

namespace tensormap {

using Id = uint32_t;
inline constexpr Id kNoId = UINT32_MAX;

// It copies nothing, and once large it grows by an eighth at a time, so its peak is close to its
// size.
template <class T>
class Pool {
 public:
  Pool() = default;
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() {
    for (Id id = 0; id < made_; ++id) (*this)[id].~T();
  }

  T& operator[](Id id) { return chunks_[id / kChunk][id % kChunk]; }
  const T& operator[](Id id) const { return chunks_[id / kChunk][id % kChunk]; }

  // Starts to load the first `bytes` of an object, so that its cache misses come all at once.
  void prefetch(Id id, size_t bytes = sizeof(T)) const {
    const auto* start = reinterpret_cast<const char*>(&(*this)[id]);
    for (size_t i = 0; i < bytes; i += 64) __builtin_prefetch(start + i);
    __builtin_prefetch(start + bytes - 1);
  }

  size_t size() const { return made_ - released_.size(); }
  Id end() const { return made_; }  // every id ever handed out is below this
  size_t memory() const {
    return room() * sizeof(T) + chunks_.capacity() * sizeof(T*) + released_.capacity() * sizeof(Id);
  }

  // After this, `count` calls of acquire() allocate nothing.
  void make_room(size_t count) {
    if (size() + count > room()) grow(size() + count - room());
  }

  // A reused object is as it was when it was released.
  Id acquire() {
    if (released_.empty()) {
      make_room(1);
      new (&(*this)[made_]) T();
      return made_++;
    }
    const Id id = released_.back();
    released_.pop_back();
    return id;
  }

  void release(Id id) noexcept { released_.push_back(id); }

 private:
  static constexpr size_t kChunk = sizeof(T) > 256 ? 16 : 128;
  static constexpr size_t kMaxSize = size_t{1} << 30;  // leaves an id two bits for flags

  struct alignas(T) Room {
    Room() {}  // leaves the memory untouched
    std::byte bytes[sizeof(T)];
  };

  size_t room() const { return chunks_.size() * kChunk; }

  void grow(size_t count) {
    const size_t wanted =
        std::max({count + kChunk - 1, room() / 8, std::min(room(), kHugePage / sizeof(T))});
    const size_t more = TableAllocator<Room>::bytes_for(wanted) / sizeof(T) / kChunk;
    const size_t total = chunks_.size() + more;
    if (total * kChunk > kMaxSize) throw std::bad_alloc();
    chunks_.reserve(total);
    released_.reserve(total * kChunk);
    slabs_.emplace_back(more * kChunk);
    for (size_t i = 0; i < more; ++i) {
      chunks_.push_back(reinterpret_cast<T*>(slabs_.back().data()) + i * kChunk);
    }
  }

  std::vector<T*> chunks_;
  std::vector<Table<Room>> slabs_;
  std::vector<Id> released_;
  Id made_ = 0;
};

}  // namespace tensormap
