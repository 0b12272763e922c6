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
// Every edge is a conflict, and every conflict is a path of edges. Two kinds of entry give no edge
// because a path exists already: those that a later write covered, which are dropped, and those
// older than a write that covers the new access.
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
#include "map/neighbour_lists.h"
#include "map/tilings.h"

namespace tensormap {

struct Access {
  Access() = default;
  Access(const Footprint& bytes, bool writes) : footprint(bytes), write(writes) {}
  Access(const Strided& view, bool writes) : footprint(view), write(writes) {}  // built in place

  Footprint footprint;
  bool write = false;
  bool constant = false;  // nothing derived from this access can write; only the scheduler looks
};

struct MapFull : std::runtime_error {
  using std::runtime_error::runtime_error;
};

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
  static constexpr size_t kMaxCapacity = size_t{1} << 28;
  static constexpr size_t kLongestChain = 8;

  // With a capacity, all memory is allocated here. A `longest_chain` of SIZE_MAX turns the index
  // off, which leaves the plain chain walk that benchmarks compare against.
  TensorMap(std::optional<size_t> capacity, Method method, size_t longest_chain = kLongestChain);

  // The calls that record throw std::invalid_argument if `task` is below an earlier one, and
  // MapFull if the live entries would exceed the capacity. A call that throws records nothing.

  // Records the accesses, and fills `before` with the live tasks to follow, ascending.
  void add_task(TaskId task, std::span<const Access> accesses, std::vector<TaskId>& before);
  // The answer of add_task, recording nothing.
  void conflicts(std::span<const Access> accesses, std::vector<TaskId>& before);

  // Records `task` as a producer of the footprints. It orders nothing and drops nothing.
  void insert(TaskId task, std::span<const Access> writes);
  // Every live producer that overlaps one of the footprints, newest first, or only the newest.
  void lookup_all(std::span<const Access> reads, std::vector<TaskId>& producers);
  std::optional<TaskId> lookup(std::span<const Access> reads);

  // Frees the entries of one task, if it has any. Tasks may finish in any order that honours their
  // edges: a task stands for those that it follows, whose entries it may have dropped.
  void finish(TaskId task) noexcept {
    ring_.drop_task(task, [&](Id id) -> Chain& { return index_[id].entries; });
  }
  // Tasks below `last_task_alive` are dead from now on. A lower value than before does nothing.
  void retire(TaskId last_task_alive) { alive_ = std::max(alive_, last_task_alive); }
  // Frees dead entries and idle nodes now.
  void cleanup();

  size_t size();
  MapStats stats();
  Method method() const { return method_; }
  std::optional<size_t> capacity() const { return capacity_; }

 private:
  void begin_call();
  void check_order(TaskId task) const;
  [[noreturn]] void refuse(TaskId task, size_t entries);
  void make_ring_room(size_t entries);
  void record(TaskId task, bool ordered) noexcept;

  bool is_idle(const Node& node) const {
    return !ring_.holds(node.entries.newest) && node.pinned != call_;
  }
  bool survives_visit(Id id, uint8_t cost) noexcept;
  void evict(Id id) noexcept;
  bool make_node_room() noexcept;
  bool pin_all(std::span<const Access> accesses, bool as_producers);
  Id intern(const Footprint& footprint, bool write, bool as_producer);

  enum class Want { overlap, live_cover, all };
  bool conflict(const Footprint& a, const Footprint& b);
  std::span<Neighbour> sift(const Footprint& footprint, bool write, Want want, Id self = kNoId);
  std::span<Neighbour> search(const Footprint& footprint, bool write, Want want, Id self = kNoId);
  std::span<Neighbour> neighbours_of(Id id);
  void collect(const Node* self, std::span<const Neighbour> neighbours,
               std::vector<TaskId>& before);
  void find_covered(Id id, std::span<const Neighbour> neighbours);

  bool recall_producers(const Footprint& footprint);
  void study_found(const Footprint& footprint);
  std::optional<TaskId> newest_producer(const Footprint& footprint);

  std::optional<size_t> capacity_;
  Method method_;
  EntryRing ring_;
  FootprintIndex index_;
  NeighbourLists lists_{index_};
  Tilings tilings_{index_};
  TaskId newest_task_ = 0;
  TaskId alive_ = 0;
  uint32_t call_ = 0;  // numbers the calls, to mark nodes without having to unmark them
  Id clock_hand_ = 0;
  MapStats counts_;
  MapStats counts_before_call_;  // which a refused call restores

  // Scratch.
  std::vector<Id> candidates_;
  std::vector<Neighbour> found_;
  std::vector<Id> pinned_;   // the distinct nodes of this call
  std::vector<Id> covered_;  // the nodes that this call writes all of
};

}  // namespace tensormap
