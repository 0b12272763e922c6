// Recording a task, and finding its edges.
#include "map/tensor_map.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <numeric>
#include <string>
#include <string_view>

namespace tensormap {
namespace {

constexpr size_t kSpareEntries = 16384;

[[noreturn, gnu::noinline]] void refuse_order(TaskId task, TaskId newest) {
  throw std::invalid_argument("task ids must not decrease, but " + std::to_string(task) +
                              " comes after " + std::to_string(newest));
}

[[noreturn, gnu::noinline]] void refuse_id(TaskId task, const char* cause) {
  throw std::invalid_argument("task " + std::to_string(task) + " " + cause);
}

}  // namespace

uint64_t MapStats::candidates() const {
  return std::accumulate(answers.begin(), answers.end(), uint64_t{0});
}

TensorMap::TensorMap(std::optional<size_t> capacity, Method method, size_t longest_chain,
                     void* buffer)
    : budget_(capacity ? Budget::of(*capacity, method) : Budget{}),
      method_(method),
      arena_(capacity ? budget_.bytes - Budget::kHeaderBytes : 0, buffer),
      index_(arena_, budget_, method, longest_chain) {
  for (auto* scratch : {&candidates_, &pinned_, &covered_}) scratch->reserve(budget_.nodes);
  found_.reserve(budget_.nodes);
  for (auto* hazards : {&hazards_, &new_hazards_}) hazards->reserve(budget_.capacity);
  arena_.seal();
  lists_.yield_to_arena();
}

size_t TensorMap::bytes_for(const Budget& budget) {
  return FootprintIndex::bytes_for(budget) + table_bytes<Entry>(budget.ring_slots) +
         3 * table_bytes<Id>(budget.nodes) + table_bytes<Neighbour>(budget.nodes) +
         2 * (FoundTasks::bytes_for(budget.capacity) + table_bytes<Hazards>(budget.capacity));
}

[[gnu::noinline]] void TensorMap::restart_call_numbers() {
  for (Id id = 0; id < index_.end(); ++id) index_[id].pinned = index_[id].covered = 0;
  call_ = 1;
}

void TensorMap::check_id(TaskId task, Kind kind) const {
  if (task < newest_task_) refuse_order(task, newest_task_);
  const bool repeats = task == newest_task_ && newest_state_ != State::none;
  if (repeats && newest_state_ == State::finished) refuse_id(task, "has finished already");
  // A task's outputs may be inserted one by one while it runs and retires. That loses nothing.
  if (task < alive_ && !(repeats && kind == Kind::producer)) {
    refuse_id(task, "is retired already, so no later task would follow it");
  }
}

void TensorMap::check_known(TaskId task) const {
  if (task >= alive_ && (task > newest_task_ || newest_state_ == State::none)) {
    refuse_id(task, "has not been added");
  }
}

void TensorMap::begin(TaskId task, Kind kind) {
  check_id(task, kind);
  begin_call();
  pending_.task = task;
  pending_.kind = kind;
  pending_.without_node = 0;
  pending_.none_idle = false;
  if (fixed()) pending_.counts = counts_;
  pinned_.clear();
}

[[gnu::flatten]] void TensorMap::add(const Access& access) {
  if (access.footprint.empty()) return;
  const bool write = access.write || pending_.kind == Kind::producer;
  Id id = index_.find(access.footprint, write);
  if (id == kNoId && !pending_.without_node) id = intern(access.footprint, write);
  if (id == kNoId) {
    ++pending_.without_node;
    return;
  }
  Node& node = index_[id];
  node.idle_visits = 0;
  if (std::exchange(node.pinned, call_) != call_) pinned_.push_back(id);
}

// Adds to tasks_ what an access must follow. `self` is its own node, if it has one.
void TensorMap::collect(const Node* self, std::span<const Neighbour> neighbours) {
  // Whatever conflicts with this access conflicts with a write that covers it. If it is older
  // than that write, it is ordered before it already.
  const bool rewrites = self && self->write;
  Position oldest = rewrites && self->entries.ordered ? self->entries.newest : 0;
  for (const Neighbour& other : neighbours) {
    const Chain& entries = index_[other.node].entries;
    if (other.covers_me && entries.ordered) oldest = std::max<Position>(oldest, entries.newest);
  }
  const auto follow = [&](const Chain& chain) {
    ring_.visit_tasks(chain, oldest, [&](TaskId task) {
      tasks_.add(task);
      return !chain.serial;
    });
  };
  if (rewrites) follow(self->entries);
  for (const Neighbour& other : neighbours) follow(index_[other.node].entries);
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

// Fills tasks_ and covered_, and leaves in pinned_ the nodes that need an entry.
void TensorMap::find_edges() {
  tasks_.clear();
  for (const Id id : pinned_) {
    const Node& node = index_[id];
    const bool few = lists_.known(node) && node.neighbours.size <= kCrowd;
    const auto neighbours = few ? neighbours_of(id) : neighbours_in_crowd(id);
    collect(&node, neighbours);
    if (node.write) find_covered(id, neighbours);
  }
  tasks_.sort_distinct();
  tasks_.remove_if_last(pending_.task);
  if (pending_.kind == Kind::task_with_hazards) find_hazards();
  // A read of what the task also writes adds nothing.
  std::erase_if(pinned_, [&](Id id) { return !index_[id].write && index_[id].covered == call_; });
}

// An edge has the hazards of all its task's live entries, whichever of them gave the edge.
[[gnu::noinline]] void TensorMap::find_hazards() {
  new_hazards_.assign(tasks_.size(), 0);
  if (tasks_.size() == 0) return;
  for (const Id id : pinned_) {
    const bool write = index_[id].write;
    const auto mark = [&](const Node& other) {
      const Hazards hazard = !write        ? kReadAfterWrite
                             : other.write ? kWriteAfterWrite
                                           : kWriteAfterRead;
      ring_.visit_tasks(other.entries, 0, [&](TaskId task) {
        if (const size_t at = tasks_.position_of(task); at < tasks_.size()) {
          new_hazards_[at] |= hazard;
        }
        return task > tasks_.all().front();
      });
    };
    if (write) mark(index_[id]);
    for (const Neighbour& other : neighbours_of(id)) mark(index_[other.node]);
  }
}

bool TensorMap::fits_capacity() {
  const size_t wanted = pinned_.size() + pending_.without_node;
  if (!pending_.without_node && ring_.live() + wanted <= budget_.capacity) return true;
  size_t freed = 0;
  for (const Id id : covered_) freed += ring_.length(index_[id].entries);
  if (!pending_.without_node && ring_.live() - freed + wanted <= budget_.capacity) return true;
  pending_.needed = wanted - freed;
  counts_ = pending_.counts;
  return false;
}

void TensorMap::make_ring_room(size_t entries) {
  if (ring_.has_room(entries)) return;
  // Leave a quarter free, and far more of a small ring, or the next compaction would come too soon.
  const size_t needed = ring_.live() + entries;
  const size_t spare = std::max(needed / 3, std::min(15 * needed, kSpareEntries));
  const size_t slots = fixed() ? 0 : std::bit_ceil(needed + spare);
  ring_.compact(std::max(slots, ring_.slots()),
                [&](Id id) -> Chain& { return index_[id].entries; });
}

[[gnu::flatten]] bool TensorMap::commit(std::vector<TaskId>* before) {
  const bool ordered = pending_.kind != Kind::producer;
  covered_.clear();
  if (ordered && !pending_.without_node) find_edges();
  if (fixed() && !fits_capacity()) return false;
  if (before) {
    before->clear();
    for (const TaskId task : tasks_.all()) before->push_back(task);
  }
  // A ring that grows may throw, and a fixed one may need the room of what is dropped.
  if (!fixed()) make_ring_room(pinned_.size());
  for (const Id id : covered_) ring_.drop(index_[id].entries);
  if (fixed()) make_ring_room(pinned_.size());

  const bool many_edges = ordered && tasks_.size() > kCrowd;
  for (const Id id : pinned_) {
    Chain& chain = index_[id].entries;
    if (chain.serial || many_edges) chain.serial = !index_[id].write && follows_all(chain);
    ring_.push(chain, pending_.task, id, ordered);
  }
  newest_task_ = pending_.task;
  newest_state_ = State::live;
  if (ordered) publish_result();
  if (pending_.kind == Kind::task_with_hazards) hazards_.swap(new_hazards_);
  return true;
}

char* TensorMap::describe_refusal(char* text) const noexcept {
  const auto put = [&](std::string_view words) { text += words.copy(text, words.size()); };
  const auto put_number = [&](std::string_view words, uint64_t number) {
    put(words);
    text = std::to_chars(text, text + 20, number).ptr;
  };
  put_number("no room for task ", pending_.task);
  put_number(": ", ring_.live());
  put_number(" entries are live, it needs ", pending_.needed);
  put_number(" more, and the capacity is ", budget_.capacity);
  if (ring_.live() + pending_.needed <= budget_.capacity) {
    put(", but the buffer has no room for more axes or history steps");
  }
  put("; finish or retire tasks, or use a larger map");
  return text;
}

void TensorMap::record_or_throw(TaskId task, Kind kind, std::span<const Access> accesses,
                                std::vector<TaskId>* before) {
  begin(task, kind);
  for (const Access& access : accesses) add(access);
  if (commit(before)) return;
  char text[kRefusalLength];
  throw MapFull(std::string(text, describe_refusal(text)));
}

[[gnu::flatten]] void TensorMap::add_task(TaskId task, std::span<const Access> accesses,
                                          std::vector<TaskId>& before) {
  record_or_throw(task, Kind::task, accesses, &before);
}

void TensorMap::add_task_with_hazards(TaskId task, std::span<const Access> accesses) {
  record_or_throw(task, Kind::task_with_hazards, accesses);
}

void TensorMap::insert(TaskId task, std::span<const Access> writes) {
  record_or_throw(task, Kind::producer, writes);
}

void TensorMap::conflicts(std::span<const Access> accesses, std::vector<TaskId>& before) {
  begin_call();
  tasks_.clear();
  for (const auto& [footprint, write, constant] : accesses) {
    if (footprint.empty()) continue;
    const Id id = index_.find(footprint, write);
    if (id == kNoId) {
      collect(nullptr, search(footprint, write, Want::live_cover));
    } else {
      index_[id].pinned = call_;
      collect(&index_[id], neighbours_of(id));
    }
  }
  tasks_.sort_distinct();
  before.assign(tasks_.all().begin(), tasks_.all().end());
}

size_t TensorMap::size() {
  ring_.sweep(alive_);
  return ring_.live();
}

MapStats TensorMap::stats() {
  MapStats stats = counts_;
  stats.live = size();
  stats.memory = Budget::kHeaderBytes + arena_.memory();
  return stats;
}

}  // namespace tensormap
