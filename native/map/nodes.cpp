// The map's nodes: made on first use, evicted when idle, and searched for those that conflict.
#include "map/tensor_map.h"

namespace tensormap {
namespace {

constexpr size_t kIdleAllowance = 16384;

}  // namespace

void TensorMap::evict(Id id) noexcept {
  index_.remove(id);
  if (++index_[id].generation == 0) lists_.forget_all();
}

bool TensorMap::make_node_room(const Footprint& footprint) noexcept {
  const size_t limit =
      fixed() ? budget_.nodes : 2 * (ring_.live() + pinned_.size()) + kIdleAllowance;
  // At the limit at least one node in 32 is idle, so the hand does not go far. Evicting two for one
  // brings the count down after a peak.
  size_t evicted = 0;
  const auto lacks_room = [&] {
    return (index_.size() >= limit && evicted < 2) ||
           (in_buffer() && !index_.fits_budget(footprint));
  };
  for (size_t left = index_.end(); lacks_room(); --left) {
    if (left == 0 || pending_.none_idle) {
      pending_.none_idle = true;
      // A task whose many new views cover as many old ones fits the capacity, if not the budget.
      return !in_buffer() && index_.size() < 2 * budget_.capacity + 16;
    }
    if (++clock_hand_ >= index_.end()) clock_hand_ = 0;
    if (index_[clock_hand_].storage != kNoId && is_idle(index_[clock_hand_])) {
      evict(clock_hand_);
      ++evicted;
    }
  }
  return true;
}

// kNoId if a map of fixed capacity has no room.
Id TensorMap::intern(const Footprint& footprint, bool write) {
  if (!make_node_room(footprint)) return kNoId;
  // Other nodes' lists must gain the new one. If it needs no edges from a crowd, it discards the
  // lists instead.
  bool listed;
  if (pending_.kind == Kind::producer) {
    ++counts_.searches;
    listed = index_.candidates(footprint, write, candidates_, kFewNodes);
    if (listed) filter_conflicts(footprint, write, Want::all);
  } else {
    listed = search_unless_implied(footprint, write, kNoId);
  }
  Id id;
  try {
    id = index_.add(footprint, write);
  } catch (...) {
    lists_.yield_to_arena();
    throw;
  }
  lists_.yield_to_arena();
  Node& node = index_[id];
  node.entries = {};
  lists_.forget(node);
  if (!listed) {
    lists_.forget_all();
    return id;
  }
  for (const Neighbour& other : found_) {
    lists_.append(index_[other.node], {id, other.is_covered, other.covers_me, node.generation});
  }
  lists_.set(node, found_);
  return id;
}

// Node `id`, whose footprint is `other`, as an access of `footprint` sees it.
Neighbour TensorMap::as_neighbour(Id id, const Footprint& other, const Footprint& footprint,
                                  bool write, Want want) {
  const Node& node = index_[id];
  return {id, want != Want::overlap && node.write && covers(other, footprint),
          want == Want::all && write && covers(footprint, other), node.generation};
}

// Fills found_ from candidates_.
std::span<Neighbour> TensorMap::filter_conflicts(const Footprint& footprint, bool write, Want want,
                                                 Id self) {
  found_.clear();
  Footprint::Room room;
  for (const Id id : candidates_) {
    if (id == self || !survives_visit(id, kSearchVisit)) continue;
    if (want != Want::all && is_idle(index_[id])) continue;
    const Footprint other = index_.footprint_of(id, room);
    if (conflict(footprint, other))
      found_.push_back(as_neighbour(id, other, footprint, write, want));
  }
  return found_;
}

std::span<Neighbour> TensorMap::search(const Footprint& footprint, bool write, Want want, Id self) {
  ++counts_.searches;
  index_.candidates(footprint, write, candidates_);
  return filter_conflicts(footprint, write, want, self);
}

std::span<Neighbour> TensorMap::find_neighbours(Id id) {
  Footprint::Room room;
  lists_.set(index_[id], search(index_.footprint_of(id, room), index_[id].write, Want::all, id));
  return found_;
}

void TensorMap::cleanup() {
  begin_call();
  for (Id id = 0; id < index_.end(); ++id) {
    if (index_[id].storage != kNoId && is_idle(index_[id])) evict(id);
  }
}

}  // namespace tensormap
