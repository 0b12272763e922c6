// Which earlier tasks must a new one follow?
//
// An entry is one access of one live task. Entries lie in a ring (entry_ring.h) and are chained,
// newest first, from the node of their footprint (footprint_index.h). A node remembers the nodes
// that it conflicts with (neighbour_lists.h), so a footprint that was seen before costs a hash
// lookup and a walk over the entries that become its edges. So does a lookup of part of a tile
// (tilings.h).
//
// A node whose entries are all gone is idle. It stays, since loops come back, until it has cost
// more than it is likely to save: others have stepped over it too often, or idle nodes outnumber
// both the live entries and a fixed allowance.
//
// Every edge is a conflict, and every conflict is a path of edges. Some entries give no edge
// because a path exists already: those that a later write covered, which are dropped; those older
// than a write that covers the new access; and, where there would be very many edges, those that
// crowds.cpp finds to be implied.
//
// There is no lock inside, and even lookups change the map.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <stdexcept>
#include <vector>

#include "layout/overlap.h"
#include "map/entry_ring.h"
#include "map/footprint_index.h"
#include "map/found_tasks.h"
#include "map/neighbour_lists.h"
#include "map/tilings.h"

namespace tensormap {

struct Access {
  Access() = default;
  Access(const Footprint& bytes, bool writes) : footprint(bytes), write(writes) {}
  Access(const Strided& view, bool writes, Footprint::Room* room = nullptr)  // built in place
      : footprint(view, room), write(writes) {}

  Footprint footprint;
  bool write = false;
  bool constant = false;  // nothing derived from this access can write; only the scheduler looks
};

struct MapFull : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Why a task follows another: a set of these bits.
using Hazards = uint8_t;
inline constexpr Hazards kReadAfterWrite = 1, kWriteAfterRead = 2, kWriteAfterWrite = 4;

struct MapStats {
  size_t live = 0;                         // entries
  size_t memory = 0;                       // bytes allocated
  uint64_t searches = 0;                   // of the index
  std::array<uint64_t, kTiers> answers{};  // overlap tests, by Tier

  uint64_t candidates() const;  // overlap tests in all
  uint64_t budget_overruns() const { return answers[static_cast<size_t>(Tier::budget)]; }
};

class TensorMap {
 public:
  static constexpr size_t kLongestChain = 8;

  // With a capacity, all memory is allocated here, or is `buffer`: Budget::of().bytes, less the
  // header. Then only a call that the budget did not foresee allocates, and a map in a buffer is
  // full instead. A `longest_chain` of SIZE_MAX turns the index off, which leaves the plain chain
  // walk that benchmarks compare against.
  TensorMap(std::optional<size_t> capacity, Method method, size_t longest_chain = kLongestChain,
            void* buffer = nullptr);
  static size_t bytes_for(const Budget& budget);

  // The calls that record throw std::invalid_argument if `task` is below an earlier one, retired
  // or finished, and MapFull if the live entries would exceed the capacity. A call that throws
  // records nothing.

  // Records the accesses, and fills `before` with the live tasks to follow, ascending.
  void add_task(TaskId task, std::span<const Access> accesses, std::vector<TaskId>& before);
  // The same, with the answer in result() and hazards().
  void add_task_with_hazards(TaskId task, std::span<const Access> accesses);
  // Records `task` as a producer of the footprints. It orders nothing and drops nothing.
  void insert(TaskId task, std::span<const Access> writes);

  // Those three in steps, for a caller that has nowhere to keep the accesses or may not throw:
  // begin(), add() for each access, and commit(). That returns false if the map is full.
  enum class Kind : uint8_t { task, task_with_hazards, producer };
  void begin(TaskId task, Kind kind);
  void add(const Access& access);
  bool commit(std::vector<TaskId>* before = nullptr);
  // Why commit() has just failed. It writes at most kRefusalLength characters and returns their
  // end.
  static constexpr size_t kRefusalLength = 320;
  char* describe_refusal(char* text) const noexcept;

  // Tasks that a new one with these accesses would follow, ascending. It records nothing.
  void conflicts(std::span<const Access> accesses, std::vector<TaskId>& before);
  // Every live producer that overlaps one of the footprints, newest first, or only the newest.
  std::span<const TaskId> lookup_all(std::span<const Access> reads);
  void lookup_all(std::span<const Access> reads, std::vector<TaskId>& producers);
  std::optional<TaskId> lookup(std::span<const Access> reads);
  // Every task with a live entry that overlaps one of the footprints, ascending.
  std::span<const TaskId> users(std::span<const Access> accesses);

  // The last list of tasks that a call gave, and their hazards if it was asked for them.
  std::span<const TaskId> result() const { return result_.all(); }
  std::span<const Hazards> hazards() const { return hazards_; }

  // Frees the entries of one task, if it has any. Tasks may finish in any order that honours their
  // edges: a task stands for those that it follows, whose entries it may have dropped.
  void finish(TaskId task) noexcept {
    ring_.drop_task(task, [&](Id id) -> Chain& { return index_[id].entries; });
    if (task == newest_task_ && newest_state_ == State::live) newest_state_ = State::finished;
  }
  // Throws std::invalid_argument for an id beyond all that were recorded or retired.
  void check_known(TaskId task) const;
  // Tasks below `last_task_alive` are dead from now on. A lower value than before does nothing.
  void retire(TaskId last_task_alive) { alive_ = std::max(alive_, last_task_alive); }
  // Frees dead entries and idle nodes now.
  void cleanup();

  size_t size();
  MapStats stats();
  size_t memory() const { return arena_.memory(); }
  Method method() const { return method_; }
  std::optional<size_t> capacity() const {
    return fixed() ? std::optional(budget_.capacity) : std::nullopt;
  }
  bool in_buffer() const { return arena_.borrowed(); }

 private:
  // An idle node is evicted once visits have cost this much since its last use. It lets a 3-D
  // stencil, with 26 neighbours, keep its nodes from one pass to the next.
  static constexpr uint8_t kIdleBudget = 120, kListVisit = 1, kSearchVisit = 4;
  // The most nodes that insert() and the lookups will visit only in the hope of saving work.
  static constexpr size_t kFewNodes = 32;
  // With more conflicts than this, it pays to look for those that others imply.
  static constexpr size_t kCrowd = 64;

  bool fixed() const { return budget_.capacity != 0; }
  void begin_call() {
    ring_.sweep(alive_);
    if (++call_ == 0) restart_call_numbers();
  }
  void restart_call_numbers();
  void publish_result() noexcept {
    result_.swap(tasks_);
    hazards_.clear();
  }

  // Recording.
  void check_id(TaskId task, Kind kind) const;
  void record_or_throw(TaskId task, Kind kind, std::span<const Access> accesses,
                       std::vector<TaskId>* before = nullptr);
  void find_edges();
  void collect(const Node* self, std::span<const Neighbour> neighbours);
  void find_covered(Id id, std::span<const Neighbour> neighbours);
  void find_hazards();
  bool fits_capacity();
  void make_ring_room(size_t entries);

  // nodes.cpp
  bool is_idle(const Node& node) const {
    return !ring_.holds(node.entries.newest) && node.pinned != call_;
  }
  bool survives_visit(Id id, uint8_t cost) noexcept {
    Node& node = index_[id];
    if (!is_idle(node) || (node.idle_visits += cost) <= kIdleBudget) return true;
    evict(id);
    return false;
  }
  void evict(Id id) noexcept;
  bool make_node_room(const Footprint& footprint) noexcept;
  Id intern(const Footprint& footprint, bool write);
  enum class Want { overlap, live_cover, all };
  bool conflict(const Footprint& a, const Footprint& b) {
    const Answer answer = compare(a, b, method_);
    ++counts_.answers[static_cast<size_t>(answer.tier)];
    return answer.verdict != Verdict::disjoint;
  }
  Neighbour as_neighbour(Id id, const Footprint& other, const Footprint& footprint, bool write,
                         Want want);
  std::span<Neighbour> filter_conflicts(const Footprint& footprint, bool write, Want want,
                                        Id self = kNoId);
  std::span<Neighbour> search(const Footprint& footprint, bool write, Want want, Id self = kNoId);
  std::span<Neighbour> find_neighbours(Id id);
  std::span<Neighbour> neighbours_of(Id id);

  // crowds.cpp
  bool search_unless_implied(const Footprint& footprint, bool write, Id self);
  std::span<Neighbour> neighbours_in_crowd(Id id);
  bool walk_back(const Footprint& footprint, bool write, Id self, size_t steps);
  bool stands_for_older(const Entry& entry, const Footprint& footprint, bool write,
                        Position unseen);
  bool follows_all(const Chain& chain);

  // lookups.cpp
  void add_every_task(std::span<const Neighbour> nodes);
  bool recall_producers(const Footprint& footprint);
  void learn_tiling(const Footprint& footprint);
  std::optional<TaskId> newest_producer(const Footprint& footprint);

  const Budget budget_;
  const Method method_;
  Arena arena_;
  EntryRing ring_{arena_, budget_.ring_slots};
  FootprintIndex index_;
  NeighbourLists lists_{arena_, index_, fixed()};
  Tilings tilings_{index_};
  TaskId newest_task_ = 0;
  enum class State : uint8_t { none, live, finished } newest_state_ = State::none;
  TaskId alive_ = 0;
  uint32_t call_ = 0;  // numbers the calls, to mark nodes without having to unmark them
  Id clock_hand_ = 0;
  MapStats counts_;
  FoundTasks result_{arena_, budget_.capacity};
  Table<Hazards> hazards_{arena_};

  // From begin() to commit().
  struct {
    TaskId task;
    Kind kind;
    size_t without_node;  // accesses
    bool none_idle;       // among the nodes
    size_t needed;        // further entries, if it was refused
    MapStats counts;      // from before, which a refusal restores
  } pending_{};

  // Scratch.
  Table<Id> candidates_{arena_};
  Table<Neighbour> found_{arena_};
  Table<Id> pinned_{arena_};   // the distinct nodes of this call
  Table<Id> covered_{arena_};  // the nodes that this call writes all of
  FoundTasks tasks_{arena_, budget_.capacity};
  Table<Hazards> new_hazards_{arena_};
};

// All the nodes that node `id` conflicts with. The next search or new node may overwrite them.
inline std::span<Neighbour> TensorMap::neighbours_of(Id id) {
  Node& node = index_[id];
  if (!lists_.known(node)) [[unlikely]]
    return find_neighbours(id);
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

}  // namespace tensormap
