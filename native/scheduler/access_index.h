// A value for each distinct footprint and mode, found by conflict. Unlike the map it drops nothing
// as covered, and it always uses the exact method.
#pragma once

#include <deque>

#include "map/footprint_index.h"
#include "map/tensor_map.h"

namespace tensormap {

template <class Value>
class AccessIndex {
 public:
  bool empty() const { return index_.size() == 0; }
  Value& operator[](Id node) { return values_[node]; }

  // The footprint is not empty. A new node's value is as the last user of its id left it.
  Id intern(const Footprint& footprint, bool write) {
    Id node = index_.find(footprint, write);
    if (node == kNoId) node = index_.add(footprint, write);
    if (node >= values_.size()) values_.resize(node + 1);
    return node;
  }
  void remove(Id node) { index_.remove(node); }

  // Calls `visit(node)` for every node that may conflict, and then true. With more than `limit` it
  // may visit only some, and return false. `visit` may remove its node.
  template <class Visit>
  bool visit_candidates(const Footprint& footprint, bool write, Visit visit,
                        size_t limit = SIZE_MAX) {
    if (footprint.empty()) return true;
    const bool all = index_.candidates(footprint, write, candidates_, limit);
    for (const Id node : candidates_) visit(node);
    return all;
  }

  // The dear test, for a candidate whose value matters.
  bool overlaps(Id node, const Footprint& footprint) const {
    Footprint::Room room;
    return tensormap::overlaps(footprint, index_.footprint_of(node, room));
  }
  bool lies_within(Id node, const Footprint& footprint) const {
    Footprint::Room room;
    return covers(footprint, index_.footprint_of(node, room));
  }

 private:
  Arena arena_;
  FootprintIndex index_{arena_, Budget{}, Method::exact, TensorMap::kLongestChain};
  std::deque<Value> values_;  // by node; they never move
  Table<Id> candidates_{arena_};
};

}  // namespace tensormap
