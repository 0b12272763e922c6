// The regular tilings that lookups have met, so that the tile that holds a view is found by hash.
//
// Equal tiles lie on a lattice: a tile's neighbours start one run away, and along each axis one
// stride past its reach. Written in the mixed radix of the strides, a byte's distance from the
// corner tile gives its place within its own tile, and so that tile's footprint.
//
// This is a cache of guesses. Each is checked against the view and the index, so a tiling that is
// stale, irregular or full of holes costs only time.
#pragma once

#include <array>
#include <span>

#include "map/neighbour_lists.h"

namespace tensormap {

class Tilings {
 public:
  explicit Tilings(const FootprintIndex& index) : index_(index) {}

  // A write that covers `footprint`, or kNoId.
  Id tile_holding(const Footprint& footprint);

  // Now and then, learns from a search: `found` are the writes that overlap `footprint`.
  void learn_from(const Footprint& footprint, std::span<const Neighbour> found);

 private:
  // Learning takes dozens of hash lookups. A prime, so as not to keep step with a caller's loop.
  static constexpr uint32_t kSearchesPerLearning = 251;

  struct Tiling {
    Footprint tile;                // any one
    uint64_t first = 1, last = 0;  // the bounds of them all
  };

  enum class Way { back, forth };
  void slide(Footprint& tile, uint64_t step, Way way) const;
  bool learn(Footprint tile);

  const FootprintIndex& index_;
  std::array<Tiling, 8> tilings_;
  size_t learnt_ = 0;
  uint64_t searches_ = 0;
};

}  // namespace tensormap
