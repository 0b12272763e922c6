// A task's accesses, kept until it finishes. Most are never looked at again, so they are packed: 24
// bytes for a dense range of host memory, where an Access takes 144.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "map/tensor_map.h"
#include "platform/cpus.h"

namespace tensormap {

// It keeps the bytes exactly. It drops histories, which only the method "hbb" reads.
class PackedAccesses {
 public:
  void clear() {
    size_ = 0;
    if (capacity_ > kMostWordsKept) *this = {};
  }
  void append(std::span<const Access> accesses);
  void unpack(std::vector<Access>& accesses) const;  // replaces what they held

  void prefetch() const {
    prefetch_for_write(words_.get());
    if (capacity_ > 8) prefetch_for_write(words_.get() + capacity_ - 1);
  }
  size_t bytes() const { return size_ * sizeof(uint64_t); }

 private:
  static constexpr size_t kMostWordsKept = 128;  // by a buffer that waits for its next task

  std::unique_ptr<uint64_t[]> words_;
  uint32_t size_ = 0, capacity_ = 0;
};

}  // namespace tensormap
