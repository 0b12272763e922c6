// The map's questions about one view: who produced it, and who uses it.
#include "map/tensor_map.h"

namespace tensormap {

void TensorMap::add_every_task(std::span<const Neighbour> nodes) {
  for (const Neighbour& other : nodes) {
    ring_.visit_tasks(index_[other.node].entries, 0, [&](TaskId task) {
      tasks_.add(task);
      return true;
    });
  }
}

// Fills found_ without a search, if the footprint itself or a tile that holds it was written, and
// has few neighbours: whatever overlaps the footprint is one of those.
bool TensorMap::recall_producers(const Footprint& footprint) {
  if (index_.chains_only()) return false;
  const Id self = index_.has_span_of(footprint) ? index_.find(footprint, true) : kNoId;
  const Id id = self != kNoId ? self : tilings_.tile_holding(footprint);
  if (id == kNoId) return false;
  Node& node = index_[id];
  if (!lists_.known(node) || node.neighbours.size > kFewNodes) return false;
  found_.clear();
  found_.push_back({id, true, id == self, node.generation});
  Footprint::Room room;
  for (const Neighbour& other : neighbours_of(id)) {
    if (!index_[other.node].write) continue;
    if (id == self || conflict(footprint, index_.footprint_of(other.node, room))) {
      found_.push_back(other);
    }
  }
  return true;
}

// After a search for the producers of `footprint`.
void TensorMap::learn_tiling(const Footprint& footprint) {
  // A cheap method's false alarms for a view need not be among those for its tile.
  if (method_ == Method::exact && !index_.chains_only()) tilings_.learn_from(footprint, found_);
}

[[gnu::flatten]] std::span<const TaskId> TensorMap::lookup_all(std::span<const Access> reads) {
  begin_call();
  tasks_.clear();
  for (const Access& read : reads) {
    if (read.footprint.empty()) continue;
    if (!recall_producers(read.footprint)) {
      search(read.footprint, false, Want::overlap);
      learn_tiling(read.footprint);
    }
    add_every_task(found_);
  }
  tasks_.sort_distinct();
  tasks_.reverse();
  publish_result();
  return result();
}

void TensorMap::lookup_all(std::span<const Access> reads, std::vector<TaskId>& producers) {
  const auto found = lookup_all(reads);
  producers.assign(found.begin(), found.end());
}

std::span<const TaskId> TensorMap::users(std::span<const Access> accesses) {
  begin_call();
  tasks_.clear();
  for (const Access& access : accesses) {
    if (!access.footprint.empty()) add_every_task(search(access.footprint, true, Want::overlap));
  }
  tasks_.sort_distinct();
  publish_result();
  return result();
}

std::optional<TaskId> TensorMap::newest_producer(const Footprint& footprint) {
  if (!recall_producers(footprint)) {
    // The more nodes overlap, the sooner a walk back from the newest entry should meet one. So the
    // search and the walk take turns, each time with more work, until one of them ends.
    ++counts_.searches;
    Footprint::Room room;
    Position at = ring_.head() - 1;
    for (size_t work = kFewNodes; !index_.candidates(footprint, false, candidates_, work);
         work *= 4) {
      for (size_t left = work; left > 0; --left, --at) {
        if (!ring_.holds(at)) return std::nullopt;
        const Entry& entry = ring_[at];
        if (entry.dropped) continue;
        const Node& node = index_[entry.node];
        if (node.write && index_.storage_of(node) == footprint.storage &&
            conflict(footprint, index_.footprint_of(entry.node, room))) {
          return entry.task;
        }
      }
    }
    filter_conflicts(footprint, false, Want::overlap);
    learn_tiling(footprint);
  }
  std::optional<TaskId> newest;
  for (const Neighbour& other : found_) {
    const Chain& entries = index_[other.node].entries;
    if (ring_.holds(entries.newest)) newest = std::max(newest, std::optional(entries.task));
  }
  return newest;
}

std::optional<TaskId> TensorMap::lookup(std::span<const Access> reads) {
  begin_call();
  std::optional<TaskId> newest;
  for (const Access& read : reads) {
    if (!read.footprint.empty()) newest = std::max(newest, newest_producer(read.footprint));
  }
  return newest;
}

}  // namespace tensormap
