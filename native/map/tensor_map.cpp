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
constexpr size_t kSpareEntries = 16384;

// The most nodes that insert() and the lookups will visit only in the hope of saving work.
constexpr size_t kFewNodes = 32;

// Live entries hold at most `capacity` nodes, and a call that can succeed as many again.
size_t node_limit(size_t capacity) { return 2 * capacity + 16; }

[[gnu::noinline]] void sort_many(std::vector<TaskId>& tasks) {
  // Tiles are mostly found in the order in which they were written.
  if (!std::ranges::is_sorted(tasks)) std::ranges::sort(tasks);
}

void sort_distinct(std::vector<TaskId>& tasks) {
  if (tasks.size() > 16) {
    sort_many(tasks);
  } else {
    for (size_t i = 1; i < tasks.size(); ++i) {
      const TaskId task = tasks[i];
      size_t at = i;
      for (; at > 0 && tasks[at - 1] > task; --at) tasks[at] = tasks[at - 1];
      tasks[at] = task;
    }
  }
  tasks.erase(std::unique(tasks.begin(), tasks.end()), tasks.end());
}

[[noreturn, gnu::noinline]] void refuse_order(TaskId task, TaskId newest) {
  throw std::invalid_argument("task ids must not decrease, but " + std::to_string(task) +
                              " comes after " + std::to_string(newest));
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

[[gnu::noinline]] void TensorMap::evict(Id id) noexcept {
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

[[gnu::noinline]] Id TensorMap::intern(const Footprint& footprint, bool write, bool as_producer) {
  if (!make_node_room()) return kNoId;
  // Other nodes' lists must gain the new one. A bare producer needs no edges, so in a crowd it
  // discards the lists instead.
  ++counts_.searches;
  const bool listed =
      index_.candidates(footprint, write, candidates_, as_producer ? kFewNodes : SIZE_MAX);
  if (listed) sift(footprint, write, Want::all);
  const Id id = index_.add(footprint, write);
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

bool TensorMap::conflict(const Footprint& a, const Footprint& b) {
  const Answer answer = compare(a, b, method_);
  ++counts_.answers[static_cast<size_t>(answer.tier)];
  return answer.verdict != Verdict::disjoint;
}

// Fills found_ from candidates_.
std::span<Neighbour> TensorMap::sift(const Footprint& footprint, bool write, Want want, Id self) {
  found_.clear();
  for (const Id id : candidates_) {
    const Node& node = index_[id];
    if (id == self || !survives_visit(id, kSearchVisit)) continue;
    if (want != Want::all && is_idle(node)) continue;
    const Footprint other = index_.footprint_of(id);
    if (!conflict(footprint, other)) continue;
    found_.push_back({id, want != Want::overlap && node.write && covers(other, footprint),
                      want == Want::all && write && covers(footprint, other), node.generation});
  }
  return found_;
}

[[gnu::noinline]] std::span<Neighbour> TensorMap::search(const Footprint& footprint, bool write,
                                                         Want want, Id self) {
  ++counts_.searches;
  index_.candidates(footprint, write, candidates_);
  return sift(footprint, write, want, self);
}

std::span<Neighbour> TensorMap::neighbours_of(Id id) {
  Node& node = index_[id];
  if (!lists_.known(node)) [[unlikely]] {
    lists_.set(node, search(index_.footprint_of(id), node.write, Want::all, id));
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

// `self` is the access's own node, if it has one.
void TensorMap::collect(const Node* self, std::span<const Neighbour> neighbours,
                        std::vector<TaskId>& before) {
  // Whatever conflicts with this access conflicts with a write that covers it. If it is older
  // than that write, it is ordered before it already.
  const bool rewrites = self && self->write;
  Position oldest = rewrites && self->entries.ordered ? self->entries.newest : 0;
  for (const Neighbour& other : neighbours) {
    const Chain& entries = index_[other.node].entries;
    if (other.covers_me && entries.ordered) oldest = std::max<Position>(oldest, entries.newest);
  }
  if (rewrites) ring_.append_tasks(self->entries, oldest, before);
  for (const Neighbour& other : neighbours) {
    ring_.append_tasks(index_[other.node].entries, oldest, before);
  }
}

// Adds to covered_ what a write of node `id` covers.
void TensorMap::find_covered(Id id, std::span<const Neighbour> neighbours) {
  const auto cover = [&](Id covered) {
    if (std::exchange(index_[covered].covered, call_) != call_) covered_.push_back(covered);
  };
  cover(id);
  for (const Neighbour& other : neighbours) {
    if (other.is_covered) cover(other.node);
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
  if (task < newest_task_) refuse_order(task, newest_task_);
}

[[gnu::noinline]] void TensorMap::refuse(TaskId task, size_t entries) {
  counts_ = counts_before_call_;
  throw MapFull("no room for task " + std::to_string(task) + ": " + std::to_string(ring_.live()) +
                " entries are live, it needs " + std::to_string(entries) +
                " more, and the capacity is " + std::to_string(*capacity_) +
                "; retire tasks or use a larger map");
}

void TensorMap::make_ring_room(size_t entries) {
  if (ring_.has_room(entries)) return;
  // Leave a quarter free, and far more of a small ring, or the next compaction would come too soon.
  // A ring of twice the capacity always has room: neither live nor new entries exceed the capacity.
  const size_t needed = ring_.live() + entries;
  const size_t spare = std::max(needed / 3, std::min(15 * needed, kSpareEntries));
  const size_t slots = std::bit_ceil(capacity_ ? needed : needed + spare);
  ring_.compact(std::max(slots, ring_.slots()),
                [&](Id id) -> Chain& { return index_[id].entries; });
}

void TensorMap::record(TaskId task, bool ordered) noexcept {
  for (const Id id : pinned_) ring_.push(index_[id].entries, task, id, ordered);
  newest_task_ = task;
}

[[gnu::flatten]] void TensorMap::add_task(TaskId task, std::span<const Access> accesses,
                                          std::vector<TaskId>& before) {
  check_order(task);
  begin_call();
  if (capacity_) counts_before_call_ = counts_;
  const bool has_nodes = pin_all(accesses, false);

  before.clear();
  covered_.clear();
  for (const Id id : pinned_) {
    const auto neighbours = neighbours_of(id);
    collect(&index_[id], neighbours, before);
    if (index_[id].write) find_covered(id, neighbours);
  }
  sort_distinct(before);
  if (!before.empty() && before.back() == task) before.pop_back();
  // A read of what the task also writes adds nothing.
  std::erase_if(pinned_, [&](Id id) { return !index_[id].write && index_[id].covered == call_; });

  if (capacity_ && (!has_nodes || ring_.live() + pinned_.size() > *capacity_)) {
    size_t freed = 0;
    for (const Id id : covered_) freed += ring_.length(index_[id].entries);
    if (!has_nodes || ring_.live() - freed + pinned_.size() > *capacity_) {
      refuse(task, has_nodes ? pinned_.size() - freed : accesses.size());
    }
  }
  make_ring_room(pinned_.size());
  for (const Id id : covered_) ring_.drop(index_[id].entries);
  record(task, true);
}

void TensorMap::conflicts(std::span<const Access> accesses, std::vector<TaskId>& before) {
  begin_call();
  before.clear();
  for (const auto& [footprint, write, constant] : accesses) {
    if (footprint.empty()) continue;
    const Id id = index_.find(footprint, write);
    if (id == kNoId) {
      collect(nullptr, search(footprint, write, Want::live_cover), before);
    } else {
      index_[id].pinned = call_;
      collect(&index_[id], neighbours_of(id), before);
    }
  }
  sort_distinct(before);
}

void TensorMap::insert(TaskId task, std::span<const Access> writes) {
  check_order(task);
  begin_call();
  if (capacity_) counts_before_call_ = counts_;
  const bool has_nodes = pin_all(writes, true);
  if (capacity_ && (!has_nodes || ring_.live() + pinned_.size() > *capacity_)) {
    refuse(task, has_nodes ? pinned_.size() : writes.size());
  }
  make_ring_room(pinned_.size());
  record(task, false);
}

// Lookups.

// Fills found_ without a search, if the footprint itself or a tile that holds it was written, and
// has few neighbours: whatever overlaps the footprint is one of those.
bool TensorMap::recall_producers(const Footprint& footprint) {
  if (index_.chains_only()) return false;
  const Id self = index_.has_span_of(footprint) ? index_.find(footprint, true) : kNoId;
  const Id id = self != kNoId ? self : tilings_.tile_holding(footprint);
  if (id == kNoId) return false;
  Node& node = index_[id];
  if (!lists_.known(node) || node.neighbours.size > kFewNodes) return false;
  found_.assign(1, {id, true, id == self, node.generation});
  for (const Neighbour& other : neighbours_of(id)) {
    if (!index_[other.node].write) continue;
    if (id == self || conflict(footprint, index_.footprint_of(other.node))) found_.push_back(other);
  }
  return true;
}

// After a search for the producers of `footprint`.
void TensorMap::study_found(const Footprint& footprint) {
  // A cheap method's false alarms for a view need not be among those for its tile.
  if (method_ == Method::exact && !index_.chains_only()) tilings_.study(footprint, found_);
}

void TensorMap::lookup_all(std::span<const Access> reads, std::vector<TaskId>& producers) {
  begin_call();
  producers.clear();
  for (const Access& read : reads) {
    if (read.footprint.empty()) continue;
    if (!recall_producers(read.footprint)) {
      search(read.footprint, false, Want::overlap);
      study_found(read.footprint);
    }
    for (const Neighbour& other : found_) {
      ring_.append_tasks(index_[other.node].entries, 0, producers);
    }
  }
  sort_distinct(producers);
  std::reverse(producers.begin(), producers.end());
}

std::optional<TaskId> TensorMap::newest_producer(const Footprint& footprint) {
  if (!recall_producers(footprint)) {
    // The more nodes overlap, the sooner a walk back from the newest entry should meet one. So the
    // search and the walk take turns, each time with more work, until one of them ends.
    ++counts_.searches;
    Position at = ring_.head() - 1;
    for (size_t work = kFewNodes; !index_.candidates(footprint, false, candidates_, work);
         work *= 4) {
      for (size_t left = work; left > 0; --left, --at) {
        if (!ring_.holds(at)) return std::nullopt;
        const Entry& entry = ring_[at];
        if (entry.dropped) continue;
        const Node& node = index_[entry.node];
        if (node.write && index_.storage_of(node) == footprint.storage &&
            conflict(footprint, index_.footprint_of(entry.node))) {
          return entry.task;
        }
      }
    }
    sift(footprint, false, Want::overlap);
    study_found(footprint);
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
