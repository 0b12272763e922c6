// Sixteen boxes, stored field by field, so that a query tests them all at once and without a
// branch.
#pragma once

#include <array>
#include <cstdint>

#include "map/box.h"

namespace tensormap {

class alignas(64) BoxRow {
 public:
  static constexpr size_t kSize = 16;
  static constexpr uint64_t kMixed = UINT64_MAX;
  // The pitch that all boxes of a row have, or kMixed. Its owner keeps it where it is read anyway,
  // so that most queries never load the boxes' own pitches.
  using Pitches = std::array<uint64_t, 2>;

  static constexpr size_t kRarelyRead = kSize * sizeof(Pitches);  // bytes, at the row's end

  Box operator[](size_t i) const {
    return {first_[i],
            last_[i],
            {pitch_[0][i], pitch_[1][i]},
            {{{arcs_[0].low[i], arcs_[0].high[i]}, {arcs_[1].low[i], arcs_[1].high[i]}}}};
  }

  void set(size_t i, const Box& box) {
    first_[i] = box.first;
    last_[i] = box.last;
    for (size_t k = 0; k < 2; ++k) {
      pitch_[k][i] = box.pitch[k];
      arcs_[k].low[i] = box.arc[k].low;
      arcs_[k].high[i] = box.arc[k].high;
    }
  }

  // Of the first `size` boxes.
  Box bounding_box(size_t size, const Pitches& shared) const;

  // A bit for each of the first `size` boxes that meets the query.
  uint32_t hits(BoxQuery& query, size_t size, const Pitches& shared) const;

 private:
  struct Arcs {
    std::array<int32_t, kSize> low, high;
  };

  uint32_t bounds_missed(const BoxQuery& query) const;
  static uint32_t arcs_missed(const Arcs& arcs, const BoxQuery::Projection& own);

  std::array<uint64_t, kSize> first_, last_;
  std::array<Arcs, 2> arcs_;
  std::array<std::array<uint64_t, kSize>, 2> pitch_;
};

}  // namespace tensormap
