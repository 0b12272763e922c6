#include "map/footprint_index.h"

#include <algorithm>

namespace tensormap {
namespace {

uint32_t hash_of_storage(const Storage& name) {
  return Footprint::mix(name.base + 0x9e3779b97f4a7c15 * name.part);
}

}  // namespace

void FootprintIndex::reserve(size_t nodes) {
  nodes_.make_room(nodes);
  storages_.make_room(nodes);
  wholes_.make_room(nodes);
  forest_.reserve(nodes);
}

size_t FootprintIndex::memory() const {
  return nodes_.memory() + storages_.memory() + wholes_.memory() + forest_.memory();
}

Footprint FootprintIndex::footprint_of(Id id) const {
  const Node& node = nodes_[id];
  if (node.whole != kNoId) return wholes_[node.whole];
  Footprint footprint;
  footprint.storage = storage_of(node);
  footprint.first = node.first;
  footprint.last = node.last();
  footprint.run = node.run;
  footprint.run_is_item = node.run_is_item;
  footprint.set_axes({node.axes.data(), node.rank});
  return footprint;
}

bool FootprintIndex::same_to_method(const Node& node, const Footprint& footprint) const {
  if (method_ != Method::hbb) {
    return method_ != Method::gcd || node.run_is_item == footprint.run_is_item;
  }
  const History* own = node.whole == kNoId ? nullptr : wholes_[node.whole].history();
  const History* other = footprint.history();
  return own == other || (own && other && *own == *other);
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
  const auto axes = footprint.axes();
  const bool packs = axes.size() <= 2 && !(method_ == Method::hbb && footprint.history());
  Id storage = find_storage(footprint.storage);
  nodes_.make_room(1);
  wholes_.make_room(!packs);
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
  node.first = footprint.first;
  node.run = footprint.run;
  node.rank = axes.size();
  node.run_is_item = footprint.run_is_item;
  node.write = write;
  node.storage = storage;
  node.whole = packs ? kNoId : wholes_.acquire();
  node.axes = {};
  if (packs) {
    std::ranges::copy(axes, node.axes.begin());
  } else {
    node.axes[0].reach = footprint.last - node.last();
    wholes_[node.whole] = footprint;
  }

  ++span_counts_[span_class(footprint.first, footprint.last)];
  Side& side = storages_[storage].sides[write];
  if (++side.size <= longest_chain_ && side.tree == kNoId) {
    node.older = std::exchange(side.chain, id);
    return id;
  }
  for (; side.chain != kNoId; side.chain = nodes_[side.chain].older) {
    forest_.insert(side.tree, side.chain, box_of(footprint_of(side.chain)));
  }
  forest_.insert(side.tree, id, box_of(footprint));
  return id;
}

void FootprintIndex::remove(Id id) noexcept {
  Node& node = nodes_[id];
  auto& sides = storages_[node.storage].sides;
  Side& side = sides[node.write];
  --side.size;
  --span_counts_[span_class(node.first, node.last())];
  if (side.tree == kNoId) {
    Id* at = &side.chain;
    while (*at != id) at = &nodes_[*at].older;
    *at = node.older;
  } else {
    forest_.erase(side.tree, id);
    while (side.size < BoxForest::kMinFill && side.tree != kNoId) {
      const Id other = forest_.any_item(side.tree);
      forest_.erase(side.tree, other);
      nodes_[other].older = std::exchange(side.chain, other);
    }
  }
  if (sides[0].size + sides[1].size == 0) storages_.remove(node.storage);
  if (node.whole != kNoId) {
    wholes_[node.whole] = {};
    wholes_.release(node.whole);
  }
  node.storage = kNoId;
  nodes_.remove(id);
}

bool FootprintIndex::candidates(const Footprint& footprint, bool reads_too, std::vector<Id>& found,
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
