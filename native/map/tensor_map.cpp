#include "map/tensor_map.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <string>

namespace tensormap {
namespace {

// An idle node is evicted once visits have cost this much since its last use. It lets a 3-D
// stencil, with 26 neighbours, keep its nodes from one pass to the next.
constexpr uint8_t kIdleBudget = 120;
constexpr uint8_t kListVisit = 1;
constexpr uint8_t kSearchVisit = 4;

constexpr size_t kIdleAllowance = 16384;

// Live entries hold at most `capacity` nodes, and a call that can succeed as many again.
size_t node_limit(size_t capacity) { return 2 * capacity + 16; }

void sort_distinct(std::vector<TaskId>& tasks) {
  if (tasks.size() < 2) return;
  std::sort(tasks.begin(), tasks.end());
  tasks.erase(std::unique(tasks.begin(), tasks.end()), tasks.end());
}

}  // namespace

uint64_t MapStats::candidates() const {
  return std::accumulate(answers.begin(), answers.end(), uint64_t{0});
}

TensorMap::TensorMap(std::optional<size_t> capacity, Method method, size_t longest_chain)
    : capacity_(capacity), method_(method), index_(method, longest_chain) {
  if (!capacity) return;
  if (*capacity < 1 || *capacity > kMaxCapacity) {
    throw std::invalid_argument("capacity must be from 1 to " + std::to_string(kMaxCapacity) +
                                ", not " + std::to_string(*capacity));
  }
  const size_t nodes = node_limit(*capacity);
  index_.reserve(nodes);
  lists_.fix_size(nodes);
  for (auto* scratch : {&candidates_, &pinned_, &covered_}) scratch->reserve(nodes);
  found_.reserve(nodes);
  make_ring_room(2 * *capacity);
}

// Nodes: made on first use, evicted when idle.

void TensorMap::evict(Id id) noexcept {
  index_.remove(id);
  if (++index_[id].generation == 0) lists_.forget_all();
}

bool TensorMap::survives_visit(Id id, uint8_t cost) noexcept {
  Node& node = index_[id];
  if (!is_idle(node) || (node.idle_visits += cost) <= kIdleBudget) return true;
  evict(id);
  return false;
}

bool TensorMap::make_node_room() noexcept {
  const size_t limit =
      capacity_ ? node_limit(*capacity_) : 2 * (ring_.live() + pinned_.size()) + kIdleAllowance;
  // Half of the nodes are idle at the limit, so the hand does not go far. Evicting two for one
  // brings the count down after a peak.
  for (size_t left = index_.end(), evicted = 0; index_.size() >= limit && evicted < 2; --left) {
    if (left == 0) return false;
    if (++clock_hand_ >= index_.end()) clock_hand_ = 0;
    if (index_[clock_hand_].storage != kNoId && is_idle(index_[clock_hand_])) {
      evict(clock_hand_);
      ++evicted;
    }
  }
  return true;
}

Id TensorMap::intern(const Footprint& footprint, bool write, bool as_producer) {
  if (!make_node_room()) return kNoId;
  // Other nodes' lists must gain the new one. A bare producer has no use for a search, so it
  // discards them instead.
  if (as_producer) {
    lists_.forget_all();
    found_.clear();
  } else {
    search(footprint, write, Want::all);
    found_.reserve(found_.size() + 1);
  }
  const Id id = index_.add(footprint, write);
  Node& node = index_[id];
  node.newest = 0;
  lists_.forget(node);
  if (as_producer) return id;
  for (const Neighbour& other : found_) {
    lists_.append(index_[other.node], {id, other.is_covered, other.covers_me, node.generation});
  }
  if (write) found_.push_back({id, true, true, node.generation});
  lists_.set(node, found_);
  return id;
}

// Fills pinned_. False if a map of fixed capacity ran out of nodes.
bool TensorMap::pin_all(std::span<const Access> accesses, bool as_producers) {
  pinned_.clear();
  for (const Access& access : accesses) {
    if (access.footprint.empty()) continue;
    const bool write = access.write || as_producers;
    Id id = index_.find(access.footprint, write);
    if (id == kNoId) id = intern(access.footprint, write, as_producers);
    if (id == kNoId) return false;
    Node& node = index_[id];
    node.idle_visits = 0;
    if (std::exchange(node.pinned, call_) != call_) pinned_.push_back(id);
  }
  return true;
}

// Neighbours: the nodes that an access conflicts with.

std::span<Neighbour> TensorMap::search(const Footprint& footprint, bool write, Want want) {
  ++counts_.searches;
  found_.clear();
  index_.candidates(footprint, write, candidates_);
  for (const Id id : candidates_) {
    const Node& node = index_[id];
    if (!survives_visit(id, kSearchVisit) || (want != Want::all && is_idle(node))) continue;
    const Footprint other = index_.footprint_of(id);
    const Answer answer = compare(footprint, other, method_);
    ++counts_.answers[static_cast<size_t>(answer.tier)];
    if (answer.verdict == Verdict::disjoint) continue;
    found_.push_back({id, want != Want::overlap && node.write && covers(other, footprint),
                      want == Want::all && write && covers(footprint, other), node.generation});
  }
  return found_;
}

std::span<Neighbour> TensorMap::neighbours_of(Id id) {
  Node& node = index_[id];
  if (!lists_.known(node)) {
    lists_.set(node, search(index_.footprint_of(id), node.write, Want::all));
    return found_;
  }
  const std::span<Neighbour> list = lists_.of(node);
  size_t size = list.size();
  for (size_t i = 0; i < size;) {
    if (index_[list[i].node].generation == list[i].generation &&
        survives_visit(list[i].node, kListVisit)) {
      ++i;
    } else {
      list[i] = list[--size];
    }
  }
  node.neighbours.size = size;
  return list.first(size);
}

void TensorMap::collect(std::span<const Neighbour> neighbours, std::vector<TaskId>& before) {
  // Whatever conflicts with this access conflicts with a write that covers it. If it is older
  // than that write, it is ordered before it already.
  Position oldest = 0;
  for (const Neighbour& other : neighbours) {
    const Position newest = index_[other.node].newest;
    if (other.covers_me && newest > oldest && ring_.holds(newest) && ring_[newest].ordered) {
      oldest = newest;
    }
  }
  for (const Neighbour& other : neighbours) {
    Position at = index_[other.node].newest;
    for (; at >= oldest && ring_.holds(at); at = ring_.before(at)) before.push_back(ring_[at].task);
  }
}

// Entries.

void TensorMap::begin_call() {
  ring_.sweep(alive_);
  if (++call_ != 0) return;
  for (Id id = 0; id < index_.end(); ++id) index_[id].pinned = index_[id].covered = 0;
  call_ = 1;
}

void TensorMap::check_order(TaskId task) const {
  if (task >= newest_task_) return;
  throw std::invalid_argument("task ids must not decrease, but " + std::to_string(task) +
                              " comes after " + std::to_string(newest_task_));
}

void TensorMap::refuse(TaskId task, size_t entries) {
  throw MapFull("no room for task " + std::to_string(task) + ": " + std::to_string(ring_.live()) +
                " entries are live, it needs " + std::to_string(entries) +
                " more, and the capacity is " + std::to_string(*capacity_) +
                "; retire tasks or use a larger map");
}

void TensorMap::make_ring_room(size_t entries) {
  if (ring_.has_room(entries)) return;
  // Leave a quarter free, or the next compaction would come too soon. A ring of twice the capacity
  // always has room, as neither the live entries nor the new ones exceed the capacity.
  const size_t needed = ring_.live() + entries;
  const size_t slots = std::bit_ceil(capacity_ ? needed : needed + needed / 3);
  ring_.compact(std::max(slots, ring_.slots()),
                [&](Id id) -> Position& { return index_[id].newest; });
}

void TensorMap::record(TaskId task, bool ordered) noexcept {
  for (const Id id : pinned_) ring_.push(index_[id].newest, task, id, ordered);
  newest_task_ = task;
}

void TensorMap::add_task(TaskId task, std::span<const Access> accesses,
                         std::vector<TaskId>& before) {
  check_order(task);
  begin_call();
  std::optional<MapStats> counts;
  if (capacity_) counts = counts_;
  const bool has_nodes = pin_all(accesses, false);

  before.clear();
  covered_.clear();
  for (const Id id : pinned_) {
    const auto neighbours = neighbours_of(id);
    collect(neighbours, before);
    for (const Neighbour& other : neighbours) {
      if (other.is_covered && std::exchange(index_[other.node].covered, call_) != call_) {
        covered_.push_back(other.node);
      }
    }
  }
  sort_distinct(before);
  if (!before.empty() && before.back() == task) before.pop_back();
  // A read of what the task also writes adds nothing.
  std::erase_if(pinned_, [&](Id id) { return !index_[id].write && index_[id].covered == call_; });

  if (capacity_ && (!has_nodes || ring_.live() + pinned_.size() > *capacity_)) {
    size_t freed = 0;
    for (const Id id : covered_) freed += ring_.chain_length(index_[id].newest);
    if (!has_nodes || ring_.live() - freed + pinned_.size() > *capacity_) {
      counts_ = *counts;
      refuse(task, has_nodes ? pinned_.size() - freed : accesses.size());
    }
  }
  make_ring_room(pinned_.size());
  for (const Id id : covered_) ring_.drop_chain(index_[id].newest);
  record(task, true);
}

void TensorMap::conflicts(std::span<const Access> accesses, std::vector<TaskId>& before) {
  begin_call();
  before.clear();
  for (const auto& [footprint, write] : accesses) {
    if (footprint.empty()) continue;
    const Id id = index_.find(footprint, write);
    if (id != kNoId) index_[id].pinned = call_;
    collect(id != kNoId ? neighbours_of(id) : search(footprint, write, Want::live_cover), before);
  }
  sort_distinct(before);
}

void TensorMap::insert(TaskId task, std::span<const Access> writes) {
  check_order(task);
  begin_call();
  if (!pin_all(writes, true)) refuse(task, writes.size());
  if (capacity_ && ring_.live() + pinned_.size() > *capacity_) refuse(task, pinned_.size());
  make_ring_room(pinned_.size());
  record(task, false);
}

void TensorMap::lookup_all(std::span<const Access> reads, std::vector<TaskId>& producers) {
  begin_call();
  producers.clear();
  for (const Access& read : reads) {
    if (!read.footprint.empty()) collect(search(read.footprint, false, Want::overlap), producers);
  }
  sort_distinct(producers);
  std::reverse(producers.begin(), producers.end());
}

std::optional<TaskId> TensorMap::lookup(std::span<const Access> reads) {
  begin_call();
  Position newest = 0;
  for (const Access& read : reads) {
    if (read.footprint.empty()) continue;
    for (const Neighbour& other : search(read.footprint, false, Want::overlap)) {
      newest = std::max(newest, index_[other.node].newest);
    }
  }
  return ring_.holds(newest) ? std::optional(ring_[newest].task) : std::nullopt;
}

void TensorMap::cleanup() {
  begin_call();
  for (Id id = 0; id < index_.end(); ++id) {
    if (index_[id].storage != kNoId && is_idle(index_[id])) evict(id);
  }
}

size_t TensorMap::size() {
  ring_.sweep(alive_);
  return ring_.live();
}

MapStats TensorMap::stats() {
  MapStats stats = counts_;
  stats.live = size();
  stats.memory = sizeof *this + ring_.memory() + index_.memory() + lists_.memory() +
                 found_.capacity() * sizeof(Neighbour) +
                 (candidates_.capacity() + pinned_.capacity() + covered_.capacity()) * sizeof(Id);
  return stats;
}

}  // namespace tensormap
