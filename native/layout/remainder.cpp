#include "layout/remainder.h"

#include <algorithm>

#include "layout/overlap.h"

namespace tensormap {

std::optional<Remainder> remainder(const Footprint& whole, const Footprint& part) {
  if (covers(part, whole)) return Remainder{};
  const auto axes = whole.axes(), part_axes = part.axes();
  if (axes.size() != part_axes.size() || axes.size() > Footprint::kInlineAxes) return {};

  // A range may stick out of the whole, as a sliding window's last place does.
  const uint64_t first = whole.dense() ? std::max(part.first, whole.first) : part.first;
  const uint64_t last = whole.dense() ? std::min(part.last, whole.last) : part.last;
  if (first > last || (first != whole.first && last != whole.last)) return {};

  Remainder rest;
  // Axis i of the slab is that of the whole, less `cut` bytes; the last "axis" is the run.
  const auto add_slab = [&](size_t i, uint64_t cut) {
    std::array<Axis, Footprint::kInlineAxes> own;
    std::ranges::copy(axes, own.begin());
    Footprint& slab = rest.slabs[rest.size++];
    slab.storage = whole.storage;
    slab.run = whole.run;
    (i < axes.size() ? own[i].reach : slab.run) -= cut;
    slab.first = whole.first + (first == whole.first ? cut : 0);
    slab.last = whole.last - (first == whole.first ? 0 : cut);
    slab.set_axes({own.data(), axes.size()});
  };
  for (size_t i = 0; i < axes.size(); ++i) {
    if (part_axes[i].stride != axes[i].stride) return {};
    if (part_axes[i].reach < axes[i].reach) add_slab(i, part_axes[i].reach + axes[i].stride);
  }
  const uint64_t run = whole.dense() ? last - first + 1 : part.run;
  if (run < whole.run) add_slab(axes.size(), run);
  return rest;
}

}  // namespace tensormap
