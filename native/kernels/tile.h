// One box of the broadcast shape, and the walk over it.
#pragma once

#include <algorithm>

#include "kernels/loop_nest.h"

namespace tensormap::kernels {

// An element of every operand, and its slot in the sums of each gradient.
struct Position {
  char* data[kRoles];
  int64_t slot[2];

  void advance(const Axis& axis, int64_t steps) {
    for (int role = 0; role < kRoles; ++role) data[role] += steps * axis.strides[role];
    for (int g : {0, 1}) slot[g] += steps * axis.slot_stride[g];
  }
};

struct Tile {
  Tile(const LoopNest& nest, const DivGrad& call, int64_t index) {
    for (int role = 0; role < kRoles; ++role) origin.data[role] = call.operands[role].data;
    int64_t groups[2] = {1, 1}, parts[2] = {1, 1};
    for (int i = 0; i < nest.ndim; ++i) {
      const Axis& axis = nest.axes[i];
      const int64_t step = axis.tiles == 1 ? 0 : index % axis.tiles;
      if (axis.tiles > 1) index /= axis.tiles;
      origin.advance(axis, step * axis.tile);
      extents[i] = std::min(axis.tile, axis.extent - step * axis.tile);
      for (int g : {0, 1}) {
        int64_t& number = axis.summed[g] ? part[g] : group[g];
        int64_t& scale = axis.summed[g] ? parts[g] : groups[g];
        number += step * scale;
        scale *= axis.tiles;
      }
    }
    origin.slot[0] = origin.slot[1] = 0;
  }

  Position origin{};
  int64_t extents[kMaxAxes];
  // By gradient: the tiles of one group add to the same elements, and this is which of them.
  int64_t group[2] = {0, 0}, part[2] = {0, 0};
};

// Calls visit(position) for every index of the axes in [first, end), leaving out those for which
// skip(axis) holds.
template <class Skip, class Visit>
void walk(const LoopNest& nest, const Tile& tile, int first, int end, Position at, Skip skip,
          Visit visit) {
  while (end > first && (tile.extents[end - 1] == 1 || skip(nest.axes[end - 1]))) --end;
  if (end <= first) return visit(at);
  for (int64_t i = 0; i < tile.extents[end - 1]; ++i) {
    if (i) at.advance(nest.axes[end - 1], 1);
    walk(nest, tile, first, end - 1, at, skip, visit);
  }
}

}  // namespace tensormap::kernels
