// A pool whose objects are also found by hash. T has the members `uint32_t hash` and `Id
// same_hash`.
#pragma once

#include <bit>
#include <utility>

#include "map/pool.h"

namespace tensormap {

template <class T>
class HashedPool {
 public:
  // With a number of `buckets`, a power of two, the table keeps that size.
  HashedPool(Arena& arena, size_t planned, size_t buckets)
      : pool_(arena, planned), buckets_(buckets ? buckets : 16, kNoId, arena), fixed_(buckets) {}
  static size_t bytes_for(size_t planned, size_t buckets) {
    return Objects::bytes_for(planned) + table_bytes<Id>(buckets);
  }

  T& operator[](Id id) { return pool_[id]; }
  const T& operator[](Id id) const { return pool_[id]; }
  void prefetch(Id id) const { pool_.prefetch(id); }
  size_t size() const { return pool_.size(); }
  Id end() const { return pool_.end(); }

  template <class Match>
  Id find(uint32_t hash, Match&& matches) const {
    Id id = buckets_[hash & (buckets_.size() - 1)];
    for (; id != kNoId; id = pool_[id].same_hash) {
      if (buckets_.size() >= kSmall) pool_.prefetch(id);
      if (pool_[id].hash == hash && matches(pool_[id])) break;
    }
    return id;
  }

  // After this, `count` calls of add() allocate nothing.
  void make_room(size_t count) {
    pool_.make_room(count);
    // A small table is sparse, for speed, and a large one full, for memory.
    const size_t objects = size() + count,
                 wanted = std::max(objects, std::min(4 * objects, kSmall));
    if (fixed_ || wanted <= buckets_.size()) return;
    Table<Id> old(std::bit_ceil(wanted), kNoId, buckets_.get_allocator());
    buckets_.swap(old);
    for (Id id : old) {
      while (id != kNoId) {
        const Id next = pool_[id].same_hash;
        link(id);
        id = next;
      }
    }
  }

  Id add(uint32_t hash) {
    make_room(1);
    const Id id = pool_.acquire();
    pool_[id].hash = hash;
    link(id);
    return id;
  }

  void remove(Id id) noexcept {
    Id* at = &bucket_of(id);
    while (*at != id) at = &pool_[*at].same_hash;
    *at = pool_[id].same_hash;
    pool_.release(id);
  }

 private:
  using Objects = Pool<T, &T::same_hash>;
  static constexpr size_t kSmall = size_t{1} << 18;

  Id& bucket_of(Id id) { return buckets_[pool_[id].hash & (buckets_.size() - 1)]; }
  void link(Id id) { pool_[id].same_hash = std::exchange(bucket_of(id), id); }

  Objects pool_;
  Table<Id> buckets_;
  const bool fixed_;
};

}  // namespace tensormap
