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

#include <array>
#include <cstdint>

#include "layout/footprint.h"

namespace tensormap {

struct Box {
  // Residues [low, high] with low < pitch and high < 2 * pitch, shifted right to fit 32 bits.
  struct Arc {
    uint32_t low, high;
    bool operator==(const Arc&) const = default;
  };

  uint64_t first, last;
  std::array<uint64_t, 2> pitch;  // 0: no arc
  std::array<Arc, 2> arc;

  bool operator==(const Box&) const = default;

  static Box of_bounds(uint64_t first, uint64_t last) { return {first, last, {}, {}}; }
  static Box of(const Footprint& footprint);

  // Grows to hold `other`. An arc survives only if both have its pitch.
  void include(const Box& other);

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

  bool meets_bounds(uint64_t first, uint64_t last) const {
    return first <= last_ && first_ <= last;
  }

  bool meets(const Box& box) {
    return meets_bounds(box.first, box.last) && meets_arc(box, 0) && meets_arc(box, 1);
  }

 private:
  // The footprint's arc, and its copies one turn up and one turn down.
  struct Projection {
    uint64_t pitch = 0;
    uint32_t low = 0, high = UINT32_MAX;
    uint32_t low_above = 0, end_below = 0;
  };

  bool meets_arc(const Box& box, size_t i) {
    if (box.pitch[i] == 0) return true;
    Projection& own = projections_[i];
    if (own.pitch != box.pitch[i]) own = project(box.pitch[i]);
    const Box::Arc arc = box.arc[i];
    return ((arc.low <= own.high) & (own.low <= arc.high)) | (own.low_above <= arc.high) |
           (arc.low < own.end_below);
  }

  Projection project(uint64_t pitch) const;

  const Footprint& footprint_;
  uint64_t first_, last_;
  std::array<Projection, 2> projections_;  // onto the pitches that it met last
};

}  // namespace tensormap
