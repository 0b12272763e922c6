// How a map of fixed capacity divides its memory. All zeros stand for a map that grows.
//
// Answers need nodes, entries and scratch, so those are planned for the worst case. Trees only make
// searches fast and get what is left of 512 bytes an entry; when they run out, nodes stay in
// chains. Neighbour lists are a cache, and use whatever the others have not yet taken.
#pragma once

#include <cstddef>

#include "layout/overlap.h"

namespace tensormap {

struct Budget {
  // Of `bytes`, this much is left for the map object and its handle.
  static constexpr size_t kHeaderBytes = 4096;
  static constexpr size_t kMaxCapacity = size_t{1} << 28;

  // Throws std::invalid_argument for a capacity out of range.
  static Budget of(size_t capacity, Method method);

  size_t capacity = 0;  // live entries
  size_t nodes = 0;
  size_t blocks = 0;  // of cell_chains.h
  size_t pages = 0;   // of box_forest.h
  size_t ring_slots = 0;
  size_t bytes = 0;
};

}  // namespace tensormap
