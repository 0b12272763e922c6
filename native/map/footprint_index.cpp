#include "map/footprint_index.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace tensormap {
namespace {

uint32_t hash_of_storage(const Storage& name) {
  return Footprint::mix(name.base + 0x9e3779b97f4a7c15 * name.part);
}

size_t node_buckets(const Budget& budget) { return budget.nodes ? std::bit_ceil(budget.nodes) : 0; }
size_t storage_buckets(const Budget& budget) { return node_buckets(budget) / 4; }

static_assert(sizeof(Axis) == CellChains::kCellBytes && sizeof(Step) == CellChains::kCellBytes);
using Cells = std::byte[(kMaxAxes + kMaxSteps) * CellChains::kCellBytes];

}  // namespace

FootprintIndex::FootprintIndex(Arena& arena, const Budget& budget, Method method,
                               size_t longest_chain)
    : method_(method),
      longest_chain_(longest_chain),
      nodes_(arena, budget.nodes, node_buckets(budget)),
      storages_(arena, budget.nodes, storage_buckets(budget)),
      cells_(arena, budget.blocks),
      forest_(arena, budget.pages, budget.nodes) {}

size_t FootprintIndex::bytes_for(const Budget& budget) {
  return HashedPool<Node>::bytes_for(budget.nodes, node_buckets(budget)) +
         HashedPool<StorageRecord>::bytes_for(budget.nodes, storage_buckets(budget)) +
         CellChains::bytes_for(budget.blocks) + BoxForest::bytes_for(budget.pages, budget.nodes);
}

void FootprintIndex::pack(Node& node, const Footprint& footprint) {
  const auto axes = footprint.axes();
  const auto further = axes.subspan(std::min(axes.size(), Node::kAxes));
  const History history = kept_history(footprint);
  node.first = footprint.first;
  node.run = footprint.run;
  node.rank = axes.size();
  node.steps = history.size();
  node.run_is_item = footprint.run_is_item;
  for (size_t i = 0; i < Node::kAxes; ++i) node.axes[i] = i < axes.size() ? axes[i] : Axis{};
  for (const Axis& axis : further) node.axes.back().reach += axis.reach;
  Cells cells;
  std::ranges::copy(std::as_bytes(history), std::ranges::copy(std::as_bytes(further), cells).out);
  node.cells = cells_.store(cells, further.size() + history.size());
}

Footprint FootprintIndex::unpack(const Node& node, Footprint::Room& room) const {
  Footprint footprint;
  footprint.storage = storage_of(node);
  footprint.first = node.first;
  footprint.last = node.last();
  footprint.run = node.run;
  footprint.run_is_item = node.run_is_item;
  if (node.cells == kNoId) {
    footprint.set_axes({node.axes.data(), node.rank});
  } else {
    unpack_cells(node, footprint, room);
  }
  return footprint;
}

[[gnu::noinline]] void FootprintIndex::unpack_cells(const Node& node, Footprint& footprint,
                                                    Footprint::Room& room) const {
  Cells cells;
  cells_.load(node.cells, cells);
  const std::byte* cell = cells;
  auto& axes = room.axis_slots;
  std::ranges::copy(node.axes, axes.begin());
  for (size_t i = Node::kAxes; i < node.rank; ++i, cell += sizeof(Axis)) {
    std::memcpy(&axes[i], cell, sizeof(Axis));
    axes[Node::kAxes - 1].reach -= axes[i].reach;
  }
  footprint.set_axes({axes.data(), node.rank}, &room);
  if (node.steps == 0) return;
  std::memcpy(room.step_slots.data(), cell, node.steps * sizeof(Step));
  footprint.set_history({room.step_slots.data(), node.steps}, &room);
}

bool FootprintIndex::has_many_axes_of(const Node& node, const Footprint& footprint) const {
  Footprint::Room room;
  return std::ranges::equal(unpack(node, room).axes(), footprint.axes());
}

bool FootprintIndex::same_to_method(const Node& node, const Footprint& footprint) const {
  if (method_ != Method::hbb) {
    return method_ != Method::gcd || node.run_is_item == footprint.run_is_item;
  }
  Footprint::Room room;
  return std::ranges::equal(unpack(node, room).history(), footprint.history());
}

Id FootprintIndex::find_storage(const Storage& name) const {
  return storages_.find(hash_of_storage(name),
                        [&](const StorageRecord& record) { return record.name == name; });
}

// A box may rule out only what the method would: a cheap method keeps its false alarms.
Box FootprintIndex::box_of(const Footprint& footprint) const {
  if (method_ == Method::exact) return Box::of(footprint);
  if (method_ != Method::hbb) return Box::of_bounds(footprint.first, footprint.last);
  const auto [first, last] = footprint.root_bounds();
  return Box::of_bounds(first, last);
}

Id FootprintIndex::add(const Footprint& footprint, bool write) {
  Id storage = find_storage(footprint.storage);
  nodes_.make_room(1);
  cells_.make_room(cells_for(footprint));
  if (storage != kNoId) {
    const Side& side = storages_[storage].sides[write];
    if (side.tree != kNoId || side.size >= longest_chain_) {
      forest_.make_room_for(nodes_.end() - (nodes_.size() < nodes_.end()));
    }
  } else {
    storage = storages_.add(hash_of_storage(footprint.storage));
    storages_[storage].name = footprint.storage;
  }

  const Id id = nodes_.add(hash_of(footprint, write));
  Node& node = nodes_[id];
  node.write = write;
  node.storage = storage;
  pack(node, footprint);
  ++span_counts_[span_class(footprint.first, footprint.last)];
  place(storages_[storage].sides[write], id, footprint);
  return id;
}

void FootprintIndex::place(Side& side, Id id, const Footprint& footprint) noexcept {
  const bool wants_tree = ++side.size > longest_chain_ || side.tree != kNoId;
  while (wants_tree && side.chain != kNoId && forest_.can_insert(side.tree)) {
    const Id moved = side.chain;
    side.chain = std::exchange(nodes_[moved].older, Node::kInTree);
    Footprint::Room room;
    forest_.insert(side.tree, moved, box_of(footprint_of(moved, room)));
  }
  if (wants_tree && forest_.can_insert(side.tree)) {
    nodes_[id].older = Node::kInTree;
    forest_.insert(side.tree, id, box_of(footprint));
  } else {
    nodes_[id].older = std::exchange(side.chain, id);
  }
}

void FootprintIndex::remove(Id id) noexcept {
  Node& node = nodes_[id];
  auto& sides = storages_[node.storage].sides;
  Side& side = sides[node.write];
  --side.size;
  --span_counts_[span_class(node.first, node.last())];
  if (node.older != Node::kInTree) {
    Id* at = &side.chain;
    while (*at != id) at = &nodes_[*at].older;
    *at = node.older;
  } else {
    forest_.erase(side.tree, id);
  }
  while (side.size < BoxForest::kMinFill && side.tree != kNoId) {
    const Id other = forest_.any_item(side.tree);
    forest_.erase(side.tree, other);
    nodes_[other].older = std::exchange(side.chain, other);
  }
  if (sides[0].size + sides[1].size == 0) storages_.remove(node.storage);
  cells_.release(node.cells);
  node.storage = kNoId;
  nodes_.remove(id);
}

bool FootprintIndex::candidates(const Footprint& footprint, bool reads_too, Table<Id>& found,
                                size_t limit) const {
  found.clear();
  const Id storage = find_storage(footprint.storage);
  if (storage == kNoId) return true;
  const bool by_root = method_ == Method::hbb;
  const auto [first, last] =
      by_root ? footprint.root_bounds() : std::pair(footprint.first, footprint.last);
  BoxQuery query(footprint, first, last);
  for (size_t write = !reads_too; write < 2; ++write) {
    const Side& side = storages_[storage].sides[write];
    if (side.tree != kNoId && !forest_.search(side.tree, query, found, limit)) return false;
    for (Id id = side.chain; id != kNoId; id = nodes_[id].older) {
      if (by_root || query.meets_bounds(nodes_[id].first, nodes_[id].last())) found.push_back(id);
    }
  }
  for (size_t i = 0; i < std::min<size_t>(found.size(), 4); ++i) nodes_.prefetch(found[i]);
  return true;
}

}  // namespace tensormap
