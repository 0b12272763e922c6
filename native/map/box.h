// A summary of one footprint, or of many, that can rule out an overlap in a few comparisons.
//
// Bounds alone cannot tell column blocks apart. But modulo the row pitch, a column block is a short
// arc of the circle [0, pitch), and so is any other footprint whose large strides are multiples of
// that pitch. Footprints that share a byte share its residue, so if their arcs miss, so do they.
// A box holds the bounds and the arcs for two pitches: for a block of a 3-D array, these three
// ranges are in effect its planes, rows and columns.
//
// The pitches come from the boxed footprint. A query is projected onto whichever pitches it meets,
// and needs no shape in common with the box.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "layout/footprint.h"

namespace tensormap {

struct Box {
  // Residues [low, high] with low < pitch and high < 2 * pitch, shifted right to fit 31 bits.
  struct Arc {
    int32_t low, high;
    bool operator==(const Arc&) const = default;
  };

  uint64_t first, last;
  std::array<uint64_t, 2> pitch;  // 0: the arc means nothing
  std::array<Arc, 2> arc;

  // Field by field: comparing the arrays would call memcmp.
  bool operator==(const Box& other) const {
    return first == other.first && last == other.last && pitch[0] == other.pitch[0] &&
           pitch[1] == other.pitch[1] && arc[0] == other.arc[0] && arc[1] == other.arc[1];
  }

  static Box of_bounds(uint64_t first, uint64_t last) { return {first, last, {}, {}}; }
  static Box of(const Footprint& footprint);

  // Residues up to twice the pitch fit 31 bits after this shift.
  static int shift_for(uint64_t pitch) { return std::max<int>(std::bit_width(pitch), 30) - 30; }

  // The shorter way round that holds both. The last tiles of one band and the first of the next
  // often share a page, and meet across the end of the row.
  static Arc join(Arc a, Arc b, uint64_t pitch) {
    if (b.low < a.low) std::swap(a, b);
    const Arc plain{a.low, std::max(a.high, b.high)};
    const int shift = shift_for(pitch);
    const int64_t turn = pitch >> shift;
    // The bits that were shifted out may carry one.
    const int64_t high = std::max<int64_t>(a.high + turn + (shift > 0), b.high);
    if (high >= 2 * turn || high - b.low >= plain.high - plain.low) return plain;
    return {b.low, static_cast<int32_t>(high)};
  }

  // Grows to hold `other`. An arc survives only if both have its pitch.
  void include(const Box& other) {
    first = std::min(first, other.first);
    last = std::max(last, other.last);
    for (size_t i = 0; i < 2; ++i) {
      if (pitch[i] != other.pitch[i]) pitch[i] = 0;
      if (pitch[i]) arc[i] = join(arc[i], other.arc[i], pitch[i]);
    }
  }

  // An order in which neighbours have a small union: by place and size in the storage, then by
  // pitches, then by place and size on each circle. Only speed depends on it.
  using Key = std::array<uint64_t, 2>;
  Key key() const;
};

// One footprint, ready to be tested against many boxes.
class BoxQuery {
 public:
  // [first, last] holds the footprint, which must outlive the query.
  BoxQuery(const Footprint& footprint, uint64_t first, uint64_t last)
      : footprint_(footprint), first_(first), last_(last) {}

  // The footprint's arc, the start of its copy one turn up, and the end of its copy one turn down.
  struct Projection {
    uint64_t pitch = 0;
    int32_t low = 0, high = INT32_MAX;
    int32_t low_above = 0, high_below = -1;
  };

  uint64_t first() const { return first_; }
  uint64_t last() const { return last_; }
  bool meets_bounds(uint64_t first, uint64_t last) const {
    return first <= last_ && first_ <= last;
  }

  // Onto the pitch of a box's arc `i`.
  const Projection& projection(size_t i, uint64_t pitch) {
    if (projections_[i].pitch != pitch) projections_[i] = project(pitch);
    return projections_[i];
  }

 private:
  Projection project(uint64_t pitch) const;

  const Footprint& footprint_;
  uint64_t first_, last_;
  std::array<Projection, 2> projections_;  // onto the pitches that it met last
};

}  // namespace tensormap
