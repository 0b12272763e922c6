// Buffers for tasks, handed out in a ring.
//
// A cursor goes round the heap and steps over the buffers of open scopes. Those of closed scopes
// it takes over, after waiting for the tasks that still use them, which is the back-pressure. So
// nothing is counted for each task, and a program gets the same addresses however it is timed.
// The heap's own memory is never touched.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "layout/footprint.h"

namespace tensormap::capi {

class RingHeap {
 public:
  // A scope's buffers stay in place while any copy of its hold exists.
  using Hold = std::shared_ptr<void>;

  // Allocates the memory if it is null.
  RingHeap(void* memory, size_t size);

  uint64_t open_scope();
  void close_scope(uint64_t scope);

  // Calls `reclaim(footprint)` for each old buffer whose place the new one takes.
  template <class Reclaim>
  void* allocate(uint64_t scope, size_t size, Reclaim&& reclaim) {
    const Hold hold = hold_of(scope);
    const std::lock_guard guard(ring_lock_);
    const Place place = find_place(size);
    for (auto old = first_ending_after(place.begin);
         old != buffers_.end() && old->first < place.end; old = buffers_.erase(old)) {
      reclaim(Footprint({}, old->first, old->second.end - old->first));
    }
    buffers_[place.begin] = {place.end, hold};
    cursor_ = place.end;
    return reinterpret_cast<void*>(place.begin);
  }

  // Gathers the holds of the scopes that are open at any time between these two calls.
  void begin_gathering();
  std::vector<Hold> end_gathering() noexcept;

 private:
  static constexpr size_t kAlignment = 64;

  struct Place {
    uintptr_t begin, end;
  };
  struct Buffer {
    uintptr_t end;
    std::weak_ptr<void> hold;
  };
  using Buffers = std::map<uintptr_t, Buffer>;  // by address

  Hold hold_of(uint64_t scope);
  Buffers::iterator first_ending_after(uintptr_t address);
  Place find_place(size_t size);

  std::unique_ptr<std::byte[]> own_memory_;
  Place heap_;

  std::mutex ring_lock_;  // held while `allocate` waits
  Buffers buffers_;
  uintptr_t cursor_;

  std::mutex scope_lock_;
  std::unordered_map<uint64_t, Hold> open_;
  uint64_t last_scope_ = 0;
  bool gathering_ = false;
  std::vector<Hold> gathered_;
};

}  // namespace tensormap::capi
