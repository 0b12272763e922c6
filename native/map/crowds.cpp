// Accesses that conflict with a crowd of live entries, of which a few imply the rest.
//
// Behind one slow task, the k-th of a[k:, k:] or of a[:k] conflicts with k others, and to list them
// all would take quadratic time. But suppose the new task follows task P, and P had an access that
// holds mine and is a write, or mine is a read. Then every older entry that conflicts with mine
// conflicts with P's, and precedes P already. If P's access holds only part of my read, the same
// goes for that part, and a search for the remainder finds the rest.
//
// Such a P is recent, so a walk back from the newest entry meets it soon. The walk and the search
// take turns, each time with more work, so where there is no P the cost grows by a constant factor.
//
// The other crowd is many readers of one footprint, each of which follows those before it. Their
// chain is then `serial`, and its newest entry stands for all.
#include "layout/remainder.h"
#include "map/tensor_map.h"

namespace tensormap {

// Fills found_. False if it holds only enough nodes to order the access, not all that conflict.
bool TensorMap::search_unless_implied(const Footprint& footprint, bool write, Id self) {
  ++counts_.searches;
  for (size_t work = kCrowd; !index_.candidates(footprint, write, candidates_, work); work *= 4) {
    // A crowd of idle nodes has to thin out too.
    if (work == kCrowd) {
      for (const Id id : candidates_) survives_visit(id, kSearchVisit);
    }
    if (walk_back(footprint, write, self, work / 4)) return false;
  }
  filter_conflicts(footprint, write, Want::all, self);
  return true;
}

// Enough of a node's neighbours to order it, where its list is long or unknown.
std::span<Neighbour> TensorMap::neighbours_in_crowd(Id id) {
  Node& node = index_[id];
  Footprint::Room room;
  const Footprint footprint = index_.footprint_of(id, room);
  if (lists_.known(node)) {
    // A step of the walk costs several of the list's.
    if (!walk_back(footprint, node.write, id, node.neighbours.size / 8)) return neighbours_of(id);
  } else if (search_unless_implied(footprint, node.write, id)) {
    lists_.set(node, found_);
  }
  return found_;
}

// True if `steps` entries were enough to fill found_ with nodes that order the access.
bool TensorMap::walk_back(const Footprint& footprint, bool write, Id self, size_t steps) {
  found_.clear();
  Footprint::Room room;
  const auto may_conflict = [&](const Node& node) {
    return (write || node.write) && index_.storage_of(node) == footprint.storage;
  };
  const auto visit = [&](Id id, bool keep) {
    if (!may_conflict(index_[id])) return false;
    const Footprint other = index_.footprint_of(id, room);
    if (!conflict(footprint, other)) return false;
    if (keep && id != self) found_.push_back(as_neighbour(id, other, footprint, write, Want::all));
    return true;
  };

  // A write may cover the task's own reads, which have no entries yet.
  if (write && pinned_.size() > 4 * steps) return false;
  for (const Id id : write ? std::span(pinned_) : std::span<Id>()) {
    if (!index_[id].write && !ring_.holds(index_[id].entries.newest)) visit(id, true);
  }

  for (Position at = ring_.head() - 1; ring_.holds(at);) {
    const Position end = at;
    bool follows = false;
    for (const TaskId task = ring_[at].task; ring_.holds(at) && ring_[at].task == task; --at) {
      if (steps-- == 0) return false;
      const Entry& entry = ring_[at];
      if (!entry.dropped) follows |= visit(entry.node, index_[entry.node].entries.newest == at);
    }
    for (Position own = end; follows && own > at; --own) {
      if (stands_for_older(ring_[own], footprint, write, at)) return true;
    }
  }
  return true;
}

// Whether `entry`, of a task that the access follows, implies all but a few of the entries up to
// position `unseen`. If so, the nodes of those few are added to found_.
bool TensorMap::stands_for_older(const Entry& entry, const Footprint& footprint, bool write,
                                 Position unseen) {
  if (entry.dropped || !entry.ordered) return false;
  const Node& node = index_[entry.node];
  if (index_.storage_of(node) != footprint.storage) return false;
  Footprint::Room room;
  // What a write covers must be dropped, and only a write that covers it has done so already.
  if (write) return node.write && covers(index_.footprint_of(entry.node, room), footprint);

  const auto rest = remainder(footprint, index_.footprint_of(entry.node, room));
  if (!rest) return false;
  const size_t walked = found_.size();
  for (const Footprint& slab : std::span(rest->slabs).first(rest->size)) {
    if (!index_.candidates(slab, false, candidates_, kCrowd)) {
      found_.resize(walked);
      return false;
    }
    const size_t earlier = found_.size();
    for (const Id id : candidates_) {
      const Position newest = index_[id].entries.newest;
      if (!ring_.holds(newest) || newest > unseen ||
          std::any_of(found_.begin() + walked, found_.begin() + earlier,
                      [&](const Neighbour& known) { return known.node == id; })) {
        continue;
      }
      const Footprint other = index_.footprint_of(id, room);
      if (conflict(footprint, other)) {
        found_.push_back(as_neighbour(id, other, footprint, false, Want::all));
      }
    }
  }
  return true;
}

// Whether the sorted tasks_ order the new task after every entry of the chain.
bool TensorMap::follows_all(const Chain& chain) {
  return ring_.visit_tasks(chain, chain.serial ? chain.newest : 0,
                           [&](TaskId task) { return tasks_.position_of(task) < tasks_.size(); });
}

}  // namespace tensormap
