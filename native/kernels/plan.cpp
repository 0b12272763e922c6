#include "kernels/plan.h"

#include <algorithm>
#include <cstdlib>

namespace tensormap::kernels {
namespace {

constexpr int64_t kShortAxis = 16;        // an axis below this is too short for vectors
constexpr int64_t kSlots = 2048;          // sums of a tile that stay in the first-level cache
constexpr int64_t kMostSlots = 32768;     // and in the second
constexpr int64_t kBlockElements = 2048;  // staged elements that stay in the first-level cache
constexpr int64_t kBlockColumns = 512;
constexpr int64_t kTransposedBytes = 128;  // of a transposed operand, read at a time

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

void collect_axes(Plan& plan, const DivGrad& call) {
  const auto& operands = call.operands;
  for (int back = 0; back < operands[kDy].ndim; ++back) {
    const int64_t extent = operands[kDy].extent(back);
    if (extent == 1) continue;
    Axis& axis = plan.axes[plan.ndim++];
    axis.extent = extent;
    for (int role = 0; role < kRoles; ++role) axis.strides[role] = operands[role].stride(back);
    for (int g : {0, 1}) axis.summed[g] = operands[kX1 + g].extent(back) == 1;
    plan.elements *= extent;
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

void sort_axes(Plan& plan) {
  // By insertion, because a vote need not be transitive.
  for (int i = 1; i < plan.ndim; ++i) {
    for (int j = i; j > 0 && is_inside(plan.axes[j], plan.axes[j - 1]); --j) {
      std::swap(plan.axes[j], plan.axes[j - 1]);
    }
  }
}

bool continues(const Axis& inner, const Axis& outer) {
  for (int role = 0; role < kRoles; ++role) {
    if (outer.strides[role] != inner.strides[role] * inner.extent) return false;
  }
  return inner.summed[0] == outer.summed[0] && inner.summed[1] == outer.summed[1];
}

void merge_axes(Plan& plan) {
  int kept = std::min(plan.ndim, 1);
  for (int i = 1; i < plan.ndim; ++i) {
    if (continues(plan.axes[kept - 1], plan.axes[i])) {
      plan.axes[kept - 1].extent *= plan.axes[i].extent;
    } else {
      plan.axes[kept++] = plan.axes[i];
    }
  }
  for (; kept < 2; ++kept) {
    plan.axes[kept] = Axis{};
    plan.axes[kept].extent = 1;
  }
  plan.ndim = kept;
}

void move_axis(Plan& plan, int from, int to) {
  std::rotate(plan.axes + to, plan.axes + from, plan.axes + from + 1);
}

// Vectors run along the innermost axis that is long enough, or else along the longest. Returns how
// many short axes were passed over.
int choose_vector_axis(Plan& plan) {
  int best = 0;
  for (int i = 1; i < plan.ndim && plan.axes[best].extent < kShortAxis; ++i) {
    if (plan.axes[i].extent > plan.axes[best].extent) best = i;
  }
  move_axis(plan, best, 0);
  return best;
}

// Finds the staged operands. If one is dense along another axis, that becomes axis 1, so that its
// cache lines are used whole; the result says whether it happened.
bool choose_staging(Plan& plan, int item) {
  bool transposed = false;
  for (int role = 0; role < kRoles; ++role) {
    const bool unused = (role >= kDx1 && plan.gradients[role - kDx1].sink != Sink::store) ||
                        ((role == kX1 || role == kX2) && plan.axes[0].summed[role - kX1]);
    const int64_t step = plan.axes[0].strides[role];
    plan.staged[role] = !unused && step != item && plan.axes[0].extent > 1;
    for (int i = 1; plan.staged[role] && !transposed && i < plan.ndim; ++i) {
      const int64_t across = std::abs(plan.axes[i].strides[role]);
      transposed = across != 0 && across < std::abs(step);
      if (transposed) move_axis(plan, i, 1);
    }
  }
  return transposed;
}

bool is_interleaved(const Plan& plan, int item) {
  const Axis &along = plan.axes[0], &across = plan.axes[1];
  if (across.extent < 2 || across.extent > 4 || across.tile != across.extent) return false;
  const int stored = plan.gradients[1].sink == Sink::store, summed = 1 - stored;
  if (plan.gradients[stored].sink != Sink::store) return false;
  for (int role : {int{kDy}, kX1 + stored, kDx1 + stored}) {
    if (across.strides[role] != item || along.strides[role] != across.extent * item) return false;
  }
  return along.summed[summed] || (across.summed[summed] && along.strides[kX1 + summed] == item);
}

// Makes tiles at least `wanted` long on this axis, and as equal as they can be.
void grow_tile(Axis& axis, int64_t wanted) {
  if (wanted <= axis.tile) return;
  axis.tile = 2 * wanted > axis.extent ? axis.extent : divide_up(axis.extent, axis.extent / wanted);
}

int64_t tile_size(const Plan& plan) {
  int64_t size = 1;
  for (int i = 0; i < plan.ndim; ++i) size *= plan.axes[i].tile;
  return size;
}

int64_t tile_slots(const Plan& plan, int g) {
  if (plan.gradients[g].sink == Sink::store) return 0;
  int64_t slots = 1;
  for (int i = 0; i < plan.ndim; ++i) slots *= plan.axes[i].summed[g] ? 1 : plan.axes[i].tile;
  return slots;
}

// The most sums of a tile that growing this axis would multiply.
int64_t slots_along(const Plan& plan, const Axis& axis) {
  return std::max(axis.summed[0] ? 0 : tile_slots(plan, 0),
                  axis.summed[1] ? 0 : tile_slots(plan, 1));
}

void choose_tiles(Plan& plan, int short_axes, int64_t least_rows) {
  Axis* const axes = plan.axes;
  for (int i = 0; i < plan.ndim; ++i) axes[i].tile = 1;
  const int64_t size = std::clamp(plan.elements / 16, kSmallestTile, kLargestTile);
  grow_tile(axes[0], slots_along(plan, axes[0]) ? kSlots : size / least_rows);
  grow_tile(axes[1], least_rows);
  for (int i = 1; i <= short_axes && tile_size(plan) < size; ++i) axes[i].tile = axes[i].extent;

  // A sum that is split between tiles keeps a partial result for each. Enough terms in a tile keep
  // those to a small share of dy's size.
  const int64_t least_terms = std::clamp<int64_t>(plan.elements / 16384, 32, 256);
  for (int g : {0, 1}) {
    int64_t terms = 1;
    for (int i = 0; i < plan.ndim; ++i) {
      if (!axes[i].summed[g]) continue;
      grow_tile(axes[i], divide_up(least_terms, terms));
      terms *= axes[i].tile;
    }
  }
  while (slots_along(plan, axes[0]) > kMostSlots && axes[0].tile > 4 * kMaxLanes) axes[0].tile /= 2;

  // Enough elements that taking a tile costs little.
  for (int i = 0; i < plan.ndim; ++i) {
    int64_t factor = size / tile_size(plan);
    if (const int64_t slots = slots_along(plan, axes[i])) factor = std::min(factor, kSlots / slots);
    if (factor > 1) grow_tile(axes[i], axes[i].tile * factor);
  }
  // Whole vectors, and cache lines that two threads seldom share.
  axes[0].tile = std::min(axes[0].extent, divide_up(axes[0].tile, 32) * 32);
}

void count_tiles(Plan& plan) {
  int64_t slots[2] = {1, 1};
  for (int i = 0; i < plan.ndim; ++i) {
    Axis& axis = plan.axes[i];
    axis.tiles = axis.tile == axis.extent ? 1 : divide_up(axis.extent, axis.tile);
    plan.tiles *= axis.tiles;
    for (int g : {0, 1}) {
      axis.slot_stride[g] = axis.summed[g] ? 0 : slots[g];
      if (axis.summed[g]) {
        plan.gradients[g].parts *= axis.tiles;
      } else {
        slots[g] *= axis.tile;
      }
    }
  }
  for (int g : {0, 1}) plan.gradients[g].slots = tile_slots(plan, g);
}

}  // namespace

Plan::Plan(const DivGrad& call) {
  collect_axes(*this, call);
  sort_axes(*this);
  merge_axes(*this);
  const int short_axes = choose_vector_axis(*this);
  for (int g : {0, 1}) {
    const bool summed = std::any_of(axes, axes + ndim, [g](const Axis& a) { return a.summed[g]; });
    gradients[g] = {axes[0].summed[g] ? Sink::row : summed ? Sink::columns : Sink::store, 0, 1};
  }
  const int item = item_size(call.dtype);
  const bool transposed = choose_staging(*this, item);
  const int64_t least_rows = transposed ? std::min(kTransposedBytes / item, axes[1].extent) : 1;
  choose_tiles(*this, short_axes, least_rows);
  count_tiles(*this);
  interleaved = is_interleaved(*this, item);

  block_columns = axes[0].tile;
  block_rows = axes[1].tile;
  if (std::ranges::find(staged, true) != std::end(staged)) {
    block_columns = std::min(block_columns, block_rows == 1 ? kBlockElements : kBlockColumns);
    block_rows = std::min(block_rows, std::max(least_rows, kBlockElements / block_columns));
  }
}

}  // namespace tensormap::kernels
