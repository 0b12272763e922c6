// What a block has beyond a smaller block in one of its corners: a[:k + 1] beyond a[:k].
#pragma once

#include <array>
#include <optional>

#include "layout/footprint.h"

namespace tensormap {

// A slab for each axis along which the block is longer. Slabs may overlap, and may keep an axis of
// one element, so they serve for searches but not for equality.
struct Remainder {
  std::array<Footprint, Footprint::kInlineAxes + 1> slabs;
  size_t size = 0;
};

// Slabs that hold every byte of `whole` that is not in `part`; nothing if the two are not related
// that simply. Both are in one storage and not empty.
std::optional<Remainder> remainder(const Footprint& whole, const Footprint& part);

}  // namespace tensormap
