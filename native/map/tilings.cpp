#include "map/tilings.h"

#include <algorithm>

namespace tensormap {
namespace {

void move_to(Footprint& tile, uint64_t first) {
  tile.last += first - tile.first;
  tile.first = first;
}

uint64_t period(const Axis& axis) { return axis.reach + axis.stride; }

// How far a byte lies from the start of its tile, if it lies `distance` from the corner tile's.
uint64_t place_in_tile(const Footprint& tile, uint64_t distance) {
  const auto axes = tile.axes();
  uint64_t place = 0;
  for (size_t i = axes.size(); i-- > 0;) {
    const uint64_t in_period = distance % period(axes[i]);
    distance = in_period % axes[i].stride;
    place += in_period - distance;
  }
  return place + distance % tile.run;
}

}  // namespace

Id Tilings::tile_holding(const Footprint& footprint) {
  for (auto& [tile, first, last] : std::span(tilings_).first(std::min(learnt_, tilings_.size()))) {
    if (footprint.first < first || last < footprint.last || tile.storage != footprint.storage) {
      continue;
    }
    move_to(tile, footprint.first - place_in_tile(tile, footprint.first - first));
    if (!covers(tile, footprint)) continue;
    if (const Id id = index_.find(tile, true); id != kNoId) return id;
  }
  return kNoId;
}

void Tilings::learn_from(const Footprint& footprint, std::span<const Neighbour> found) {
  if (searches_++ % kSearchesPerLearning != 0) return;
  for (const Neighbour& write : found) {
    Footprint::Room room;
    const Footprint tile = index_.footprint_of(write.node, room);
    if (tile.axes().size() > Footprint::kInlineAxes) continue;  // it would outlive the room
    if (covers(tile, footprint) && learn(tile)) return;
  }
}

// Moves `tile` by multiples of `step` from write to write, in growing jumps, to the row's end.
void Tilings::slide(Footprint& tile, uint64_t step, Way way) const {
  for (uint64_t jump = step; jump >= step;) {
    const uint64_t from = tile.first;
    const bool fits = jump <= (way == Way::back ? from : INT64_MAX - tile.last);
    if (fits) move_to(tile, way == Way::back ? from - jump : from + jump);
    if (fits && index_.find(tile, true) != kNoId) {
      jump *= 2;
    } else {
      move_to(tile, from);
      jump /= 2;
    }
  }
}

// False if the tile stands alone.
bool Tilings::learn(Footprint tile) {
  const auto axes = tile.axes();
  slide(tile, tile.run, Way::back);
  for (const Axis& axis : axes) slide(tile, period(axis), Way::back);
  const uint64_t first = tile.first;
  for (size_t i = axes.size(); i-- > 0;) slide(tile, period(axes[i]), Way::forth);
  slide(tile, tile.run, Way::forth);
  if (tile.first == first) return false;

  auto slot = std::ranges::find_if(tilings_, [&](Tiling& known) {
    move_to(known.tile, tile.first);
    return known.first == first && known.tile == tile;
  });
  if (slot == tilings_.end()) slot = tilings_.begin() + learnt_++ % tilings_.size();
  *slot = {tile, first, tile.last};
  return true;
}

}  // namespace tensormap
