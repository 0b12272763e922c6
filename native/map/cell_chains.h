// Sequences of 16-byte values, of any length, in linked blocks of one size, so that no mix of
// lengths fragments them: the axes and history steps for which a node has no room.
#pragma once

#include <cstring>

#include "map/pool.h"

namespace tensormap {

class CellChains {
 public:
  static constexpr size_t kCellBytes = 16;

  static size_t blocks_for(size_t cells) { return (cells + kCells - 1) / kCells; }
  static size_t bytes_for(size_t blocks) { return Blocks::bytes_for(blocks); }

  CellChains(Arena& arena, size_t planned_blocks) : blocks_(arena, planned_blocks) {}

  bool fits_plan(size_t cells) const {
    return blocks_.size() + blocks_for(cells) <= blocks_.planned();
  }
  void make_room(size_t cells) { blocks_.make_room(blocks_for(cells)); }

  // Stores `cells` values from `from`; kNoId for none.
  Id store(const std::byte* from, size_t cells) {
    Id chain = kNoId;
    for (size_t i = blocks_for(cells); i-- > 0;) {
      const Id id = blocks_.acquire();
      std::memcpy(blocks_[id].bytes, from + i * kBlockBytes, kBlockBytes);
      blocks_[id].next = std::exchange(chain, id);
    }
    return chain;
  }

  void load(Id chain, std::byte* to) const {
    for (; chain != kNoId; chain = blocks_[chain].next, to += kBlockBytes) {
      std::memcpy(to, blocks_[chain].bytes, kBlockBytes);
    }
  }

  void release(Id chain) noexcept {
    while (chain != kNoId) blocks_.release(std::exchange(chain, blocks_[chain].next));
  }

 private:
  // Whole blocks are copied, so the caller's array must hold an even number of cells.
  static constexpr size_t kCells = 2, kBlockBytes = kCells * kCellBytes;
  struct Block {
    std::byte bytes[kBlockBytes];
    Id next;
  };
  using Blocks = Pool<Block, &Block::next>;

  Blocks blocks_;
};

}  // namespace tensormap
