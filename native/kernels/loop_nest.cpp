#include "kernels/loop_nest.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

namespace tensormap::kernels {
namespace {

constexpr int64_t kShortAxis = 16;        // an axis below this is too short for vectors
constexpr int64_t kShortPeriod = 64;      // and below this, a row's setup and edge still show
constexpr int64_t kLeastPeriodic = 2048;  // elements that repay repeating an input
constexpr int64_t kSlots = 2048;          // sums of a tile that stay in the first-level cache
constexpr int64_t kMostSlots = 32768;     // and in the second
constexpr int64_t kBlockElements = 2048;  // staged elements that stay in the first-level cache
constexpr int64_t kBlockColumns = 512;
constexpr int64_t kTransposedBytes = 128;  // of a transposed operand, read at a time

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

void collect_axes(LoopNest& nest, const DivGrad& call) {
  const auto& operands = call.operands;
  for (int back = 0; back < operands[kDy].ndim; ++back) {
    const int64_t extent = operands[kDy].extent(back);
    if (extent == 1) continue;
    Axis& axis = nest.axes[nest.ndim++];
    axis.extent = extent;
    for (int role = 0; role < kRoles; ++role) {
      axis.strides[role] = call.touches(role) ? operands[role].stride(back) : 0;
    }
    for (int g : {0, 1}) axis.summed[g] = operands[kX1 + g].extent(back) == 1;
    nest.elements *= extent;
  }
}

// Whether most operands that move along both axes take smaller steps along `a`.
bool is_inside(const Axis& a, const Axis& b) {
  int votes = 0;
  for (int role = 0; role < kRoles; ++role) {
    const int64_t step_a = std::abs(a.strides[role]), step_b = std::abs(b.strides[role]);
    if (step_a && step_b) votes += (step_a < step_b) - (step_a > step_b);
  }
  return votes > 0;
}

void sort_axes(LoopNest& nest) {
  // By insertion, because a vote need not be transitive.
  for (int i = 1; i < nest.ndim; ++i) {
    for (int j = i; j > 0 && is_inside(nest.axes[j], nest.axes[j - 1]); --j) {
      std::swap(nest.axes[j], nest.axes[j - 1]);
    }
  }
}

bool continues(const Axis& inner, const Axis& outer) {
  for (int role = 0; role < kRoles; ++role) {
    if (outer.strides[role] != inner.strides[role] * inner.extent) return false;
  }
  return inner.summed[0] == outer.summed[0] && inner.summed[1] == outer.summed[1];
}

void merge_axes(LoopNest& nest) {
  int kept = std::min(nest.ndim, 1);
  for (int i = 1; i < nest.ndim; ++i) {
    if (continues(nest.axes[kept - 1], nest.axes[i])) {
      nest.axes[kept - 1].extent *= nest.axes[i].extent;
    } else {
      nest.axes[kept++] = nest.axes[i];
    }
  }
  for (; kept < 2; ++kept) {
    nest.axes[kept] = Axis{};
    nest.axes[kept].extent = 1;
  }
  nest.ndim = kept;
}

void move_axis(LoopNest& nest, int from, int to) {
  std::rotate(nest.axes + to, nest.axes + from, nest.axes + from + 1);
}

bool is_summed(const LoopNest& nest, int g, int first_axis = 0) {
  return std::any_of(nest.axes + first_axis, nest.axes + nest.ndim,
                     [g](const Axis& axis) { return axis.summed[g]; });
}

// While axis 0 is still the innermost.
ShortRows find_short_rows(LoopNest& nest, const DivGrad& call) {
  const Axis &inner = nest.axes[0], &outer = nest.axes[1];
  if (outer.extent < kShortAxis || is_summed(nest, 0) == is_summed(nest, 1)) return ShortRows::none;
  const int g = nest.smaller = is_summed(nest, 1), item = item_size(call.dtype);
  const auto steps_by = [&](const Axis& axis, int role, int64_t elements) {
    return !call.touches(role) || axis.strides[role] == elements * item;
  };
  for (int role : {int{kDy}, kX2 - g, kDx2 - g}) {
    if (!steps_by(inner, role, 1) || !steps_by(outer, role, inner.extent)) return ShortRows::none;
  }
  if (inner.summed[g]) {
    const bool dense = steps_by(outer, kX1 + g, 1) && steps_by(outer, kDx1 + g, 1);
    return dense && inner.extent <= kLongestGroup && !is_summed(nest, g, 1) ? ShortRows::groups
                                                                            : ShortRows::none;
  }
  const bool pays = inner.extent < kShortPeriod && inner.extent * outer.extent >= kLeastPeriodic;
  return outer.summed[g] && pays ? ShortRows::periodic : ShortRows::none;
}

// Vectors run along the innermost axis that is long enough, or else along the longest. Returns how
// many short axes were passed over.
int choose_vector_axis(LoopNest& nest) {
  int best = nest.short_rows != ShortRows::none;
  for (int i = 1; i < nest.ndim && nest.axes[best].extent < kShortAxis; ++i) {
    if (nest.axes[i].extent > nest.axes[best].extent) best = i;
  }
  move_axis(nest, best, 0);
  return best;
}

// Finds the staged operands. If one is dense along another axis, that becomes axis 1, so that its
// cache lines are used whole; the result says whether it happened.
bool choose_staging(LoopNest& nest, const DivGrad& call) {
  const int item = item_size(call.dtype);
  bool transposed = false;
  for (int role = 0; role < kRoles; ++role) {
    const bool unused = !call.touches(role) ||
                        (role >= kDx1 && nest.gradients[role - kDx1].sink != Sink::store) ||
                        ((role == kX1 || role == kX2) && nest.axes[0].summed[role - kX1]);
    const int64_t step = nest.axes[0].strides[role];
    nest.staged[role] =
        !unused && step != item && nest.axes[0].extent > 1 && nest.short_rows == ShortRows::none;
    for (int i = 1; nest.staged[role] && !transposed && i < nest.ndim; ++i) {
      const int64_t across = std::abs(nest.axes[i].strides[role]);
      transposed = across != 0 && across < std::abs(step);
      if (transposed) move_axis(nest, i, 1);
    }
  }
  return transposed;
}

// Makes tiles at least `wanted` long on this axis, and as equal as they can be. If they are few,
// their number is a power of two, which threads are likely to share evenly.
void grow_tile(Axis& axis, int64_t wanted) {
  if (wanted <= axis.tile) return;
  const uint64_t count = std::max<int64_t>(axis.extent / wanted, 1);
  axis.tile =
      std::max(axis.tile, divide_up(axis.extent, count < 16 ? std::bit_floor(count) : count));
}

int64_t tile_size(const LoopNest& nest) {
  int64_t size = 1;
  for (int i = 0; i < nest.ndim; ++i) size *= nest.axes[i].tile;
  return size;
}

int64_t tile_slots(const LoopNest& nest, int g) {
  const GradientSink& gradient = nest.gradients[g];
  if (!gradient.needed || gradient.sink == Sink::store || nest.short_rows == ShortRows::groups)
    return 0;
  int64_t slots = 1;
  for (int i = 0; i < nest.ndim; ++i) slots *= nest.axes[i].summed[g] ? 1 : nest.axes[i].tile;
  return slots;
}

// The most sums of a tile that growing this axis would multiply.
int64_t slots_along(const LoopNest& nest, const Axis& axis) {
  return std::max(axis.summed[0] ? 0 : tile_slots(nest, 0),
                  axis.summed[1] ? 0 : tile_slots(nest, 1));
}

void choose_tiles(LoopNest& nest, int short_axes, int64_t least_rows) {
  Axis* const axes = nest.axes;
  for (int i = 0; i < nest.ndim; ++i) axes[i].tile = 1;
  const int64_t size = std::clamp(nest.elements / 16, kSmallestTile, kLargestTile);
  grow_tile(axes[0], slots_along(nest, axes[0]) ? kSlots : size / least_rows);
  grow_tile(axes[1], least_rows);
  for (int i = 1; i <= short_axes && tile_size(nest) < size; ++i) axes[i].tile = axes[i].extent;

  // A sum that is split between tiles keeps a partial result for each. Enough terms in a tile keep
  // those to a small share of dy's size.
  const int64_t least_terms = std::clamp<int64_t>(nest.elements / 16384, 32, 256);
  for (int g : {0, 1}) {
    int64_t terms = 1;
    for (int i = 0; i < nest.ndim; ++i) {
      if (!nest.gradients[g].needed || !axes[i].summed[g]) continue;
      grow_tile(axes[i], divide_up(least_terms, terms));
      terms *= axes[i].tile;
    }
  }
  while (slots_along(nest, axes[0]) > kMostSlots && axes[0].tile > 4 * kMaxLanes) axes[0].tile /= 2;

  // Enough elements that taking a tile costs little.
  for (int i = 0; i < nest.ndim; ++i) {
    int64_t factor = size / tile_size(nest);
    if (const int64_t slots = slots_along(nest, axes[i])) factor = std::min(factor, kSlots / slots);
    if (factor > 1) grow_tile(axes[i], axes[i].tile * factor);
  }
  // Whole vectors, and cache lines that two threads seldom share.
  axes[0].tile = std::min(axes[0].extent, divide_up(axes[0].tile, 32) * 32);
}

void count_tiles(LoopNest& nest) {
  int64_t slots[2] = {1, 1};
  for (int i = 0; i < nest.ndim; ++i) {
    Axis& axis = nest.axes[i];
    axis.tiles = axis.tile == axis.extent ? 1 : divide_up(axis.extent, axis.tile);
    nest.tiles *= axis.tiles;
    for (int g : {0, 1}) {
      axis.slot_stride[g] = axis.summed[g] || !nest.gradients[g].needed ? 0 : slots[g];
      if (axis.summed[g]) {
        nest.gradients[g].parts *= axis.tiles;
      } else {
        slots[g] *= axis.tile;
      }
    }
  }
  for (int g : {0, 1}) nest.gradients[g].slots = tile_slots(nest, g);
}

}  // namespace

LoopNest::LoopNest(const DivGrad& call) {
  collect_axes(*this, call);
  sort_axes(*this);
  merge_axes(*this);
  short_rows = find_short_rows(*this, call);
  const int short_axes = choose_vector_axis(*this);
  for (int g : {0, 1}) {
    const bool summed = is_summed(*this, g);
    const Sink sink = axes[0].summed[g] ? Sink::row : summed ? Sink::columns : Sink::store;
    gradients[g] = {call.needs[g], sink, 0, 1};
  }
  const int item = item_size(call.dtype);
  const bool transposed = choose_staging(*this, call);
  const int64_t least_rows = transposed ? std::min(kTransposedBytes / item, axes[1].extent) : 1;
  choose_tiles(*this, short_axes, short_rows == ShortRows::none ? least_rows : axes[1].extent);
  count_tiles(*this);

  block_columns = axes[0].tile;
  block_rows = axes[1].tile;
  if (std::ranges::find(staged, true) != std::end(staged)) {
    block_columns = std::min(block_columns, block_rows == 1 ? kBlockElements : kBlockColumns);
    block_rows = std::min(block_rows, std::max(least_rows, kBlockElements / block_columns));
  }
}

}  // namespace tensormap::kernels
