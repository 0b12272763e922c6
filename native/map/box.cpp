#include "map/box.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace tensormap {
namespace {

int bits_of(uint64_t value) { return std::bit_width(value); }

// The middle of the aligned block that holds `low` and is just larger than [low, high]. Ranges of
// like size and place get the same value, and others lie in order of place.
uint64_t zone(uint64_t low, uint64_t high) {
  const int level = bits_of(high - low);
  return ((low >> level) * 2 + 1) << level;
}

// The arc's zone as a fraction of the circle, in `bits` bits.
uint64_t zone_on_circle(uint64_t pitch, Box::Arc arc, int bits) {
  const int excess = bits_of(pitch >> Box::shift_for(pitch)) + 1 - bits;
  return zone(arc.low, arc.high) >> std::max(excess, 0) & ((uint64_t{1} << bits) - 1);
}

}  // namespace

Box Box::of(const Footprint& footprint) {
  // Modulo the gcd of the strides from any axis outwards, only the inner axes move. Keep the two
  // such pitches on which the footprint takes the smallest share of the circle.
  struct Choice {
    double share = 1;
    uint64_t pitch = 0, length = 0;
  } best[2];
  const auto axes = footprint.axes();
  uint64_t pitch = 0, length = footprint.last - footprint.first;
  for (size_t i = axes.size(); i-- > 0;) {
    pitch = std::gcd(axes[i].stride, pitch % axes[i].stride ? pitch : 0);
    length -= axes[i].reach;
    if (length + 1 >= pitch) continue;
    const Choice choice{static_cast<double>(length + 1) / static_cast<double>(pitch), pitch,
                        length};
    if (choice.share < best[1].share) best[1] = choice;
    if (best[1].share < best[0].share) std::swap(best[0], best[1]);
  }
  if (best[0].pitch < best[1].pitch) std::swap(best[0], best[1]);

  Box box = of_bounds(footprint.first, footprint.last);
  for (size_t i = 0; i < 2 && best[i].pitch; ++i) {
    const uint64_t low = footprint.first % best[i].pitch;
    const int shift = shift_for(best[i].pitch);
    box.pitch[i] = best[i].pitch;
    box.arc[i] = {static_cast<int32_t>(low >> shift),
                  static_cast<int32_t>((low + best[i].length) >> shift)};
  }
  return box;
}

Box::Key Box::key() const {
  const uint64_t pattern = Footprint::mix(pitch[0] + Footprint::mix(pitch[1])) >> 54;
  return {zone(first, last), pattern << 54 | zone_on_circle(pitch[0], arc[0], 30) << 24 |
                                 zone_on_circle(pitch[1], arc[1], 24)};
}

BoxQuery::Projection BoxQuery::project(uint64_t pitch) const {
  uint64_t length = footprint_.run - 1;
  for (const Axis& axis : footprint_.axes()) {
    if (axis.stride < pitch || (axis.stride != pitch && axis.stride % pitch)) length += axis.reach;
  }
  if (length + 1 >= pitch) return {pitch};  // the whole circle
  const uint64_t low = footprint_.first % pitch, high = low + length;
  const auto shifted = [shift = Box::shift_for(pitch)](uint64_t residue) {
    return static_cast<int32_t>(residue >> shift);
  };
  return {pitch, shifted(low), shifted(high), shifted(low + pitch),
          high < pitch ? -1 : shifted(high - pitch)};
}

}  // namespace tensormap
