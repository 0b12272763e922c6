// For each node, the other nodes that it conflicts with, so that a loop's second pass searches
// nothing.
//
// This is a cache. A list is either complete or unknown, and all lists share one bounded array:
// when that fills, they all become unknown. A list may name nodes that have been freed since;
// their generation gives them away.
#pragma once

#include <span>

#include "map/footprint_index.h"

namespace tensormap {

struct Neighbour {
  Id node : 30;
  bool covers_me : 1;   // it is a write of all my bytes
  bool is_covered : 1;  // I am a write of all its bytes
  uint32_t generation;
};

class NeighbourLists {
 public:
  // If `fixed`, the lists lie in the unused part of the arena's block.
  NeighbourLists(Arena& arena, FootprintIndex& index, bool fixed)
      : arena_(arena), index_(index), fixed_(fixed) {}
  NeighbourLists(const NeighbourLists&) = delete;
  ~NeighbourLists();

  // To be called whenever the arena may have handed out more of its block.
  void yield_to_arena() noexcept;

  bool known(const Node& node) const { return node.neighbours.epoch == epoch_; }
  std::span<Neighbour> of(const Node& node) {
    return {slots_.data() + node.neighbours.start, node.neighbours.size};
  }

  // These two may leave the list unknown instead, and may move or forget any other.
  void set(Node& node, std::span<const Neighbour> list) noexcept;
  void append(Node& node, Neighbour neighbour) noexcept;

  void forget(Node& node) noexcept { node.neighbours = {}; }
  void forget_all() noexcept;

 private:
  bool allocate(size_t size, uint32_t& start) noexcept;
  void try_to_grow(size_t needed) noexcept;

  Arena& arena_;
  FootprintIndex& index_;
  const bool fixed_;
  std::span<Neighbour> slots_;
  size_t used_ = 0;
  uint32_t epoch_ = 1;
};

}  // namespace tensormap
