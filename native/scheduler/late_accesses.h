// Ordering tasks whose accesses are not all known when they are submitted.
//
// The problem. A *consumer* takes the result of an unfinished *producer*, its *source*, and gains
// accesses when that result is known. Tasks submitted meanwhile may conflict with those accesses,
// and must not overtake it. The map cannot help: it takes a task's accesses once, and drops what a
// later write covers.
//
// The one assumption. A result lies in memory that its producer could reach, or in new memory,
// which no task can name before the result is published.
//
// The method. A task is *entered* (in the map, with its edges) or *held*. A *claim* is a set of
// accesses under a task's id, and says: that task may come to have these.
//  1. A held task claims the accesses that it has so far.
//  2. A producer's accesses are claimed as reads under its earliest consumer. They are claimed as
//     writes, constants aside, under the earliest task that may write to its result: a consumer, or
//     a consumer's consumer, and so on. A producer's gains join both claims.
//  3. A task enters once its sources are resolved, the tasks that it must follow by id have
//     entered, and no claim with a lower id conflicts with it. Until then it waits for one thing
//     that is in its way, and tries again when that goes.
//
// Why it is right. Let tasks A < B conflict in the end, and suppose that B enters while A is held.
// If A has its part of the conflict by then, claim 1 stops B. If not, A will get it down a chain of
// unresolved producers. One of those has it now, and claim 2, under an id no higher than A's, stops
// B; or else it is new memory, which B cannot have yet. So conflicting tasks enter in order of id,
// and the map gives the edges that it would have given had all been known at once.
//
// Why it ends. A claim's owner is no later than the claim's id, so a held task waits only for lower
// ids. An entered task waits only for tasks that entered before it. Neither can form a cycle, even
// with the false edges of a cheap method, or when the assumption fails. Those two can
// make a task follow a later one, which has *overtaken* it.
//
// The cost. An access is claimed at most three times, unless a producer's earliest consumer
// changes. Raising a write claim upstream stops at the first that is raised already. A task waits
// on the newest claim in its way, so each in a row of tasks on one footprint tries twice. It tries
// again from the access that stopped it. With no claim and no source, `submit` pays one test.
#pragma once

#include <deque>
#include <map>
#include <queue>
#include <span>
#include <vector>

#include "scheduler/access_index.h"
#include "scheduler/entered_tasks.h"

namespace tensormap {

struct Claim {
  using Holders = std::multimap<TaskId, Claim*>;  // of one footprint and mode, by the claim's id

  TaskId id = kNoTask;  // kNoTask: there is no such claim
  TaskId owner = 0;     // the claim goes no later than when this task finishes
  size_t accesses = 0;  // how many of the owner's it has been given
  std::vector<std::pair<Id, Holders::iterator>> places;
  std::vector<LateTask*> waiters;
};

// What is kept for a task while it is held or has consumers.
struct LateTask {
  struct Link {
    LateTask* consumer;
    uint32_t count = 0;   // times given, less times dropped
    bool writes = false;  // the consumer, or one downstream of it, may write
    bool has_gain = false;
  };

  TaskRef task;
  std::vector<Access> accesses;

  // While it is held.
  Claim own;
  size_t open_sources = 0;
  std::vector<TaskRef> sources;  // resolved and dropped ones too
  std::vector<TaskRef> after;    // held tasks that it follows by id
  size_t stopped_at = 0;         // an index of `accesses`
  bool is_candidate = false;

  // While it has consumers.
  std::map<TaskId, Link> consumers;
  size_t writing_links = 0;
  Claim reads, writes;

  bool held() const { return own.id != kNoTask; }
};

// The caller holds the scheduler's submit lock. Each `ready` gains the tasks that can now run. To
// fail halfway would lose an order, so running out of memory in here ends the process.
class LateAccesses {
 public:
  LateAccesses(Window& window, EnteredTasks& entered) : window_(window), entered_(entered) {}

  bool idle() const { return records_.size() == free_.size(); }

  // Any thread may ask. No task follows one with a higher id than both this and its own.
  TaskId newest_overtaker() const { return newest_overtaker_; }

  // False if one is resolved or finished. If not, none can finish without a call of `resolve`.
  bool await(std::span<const Source> sources);

  // Whether a new task without sources must be held.
  bool stops(std::span<const Access> accesses, std::span<const TaskRef> after);
  // Holds a task that was just opened. Its sources are awaited.
  void hold(TaskRef task, std::span<const TaskRef> after, std::span<const Source> sources,
            std::vector<TaskSlot*>& ready) noexcept;

  std::vector<Consumer> consumers(TaskRef producer) const;
  // Whether `gains` names every consumer, and the sources that it adds could be awaited.
  bool accepts(TaskRef producer, std::span<const Gain> gains);
  void resolve(TaskRef producer, std::span<const Gain> gains,
               std::vector<TaskSlot*>& ready) noexcept;

  // Appends, for each claimed footprint that conflicts, the owner of its newest claim below `end`.
  void claimants(std::span<const Access> accesses, TaskId end, std::vector<TaskId>& owners);

 private:
  LateTask& record_of(TaskRef task);
  void free_if_unused(LateTask& task);

  void place(Claim& claim, const Footprint& footprint, bool write);
  void extend_own_claim(LateTask& task);
  void extend_result_claims(LateTask& producer);
  void set_result_claims(LateTask& producer, TaskId reader, TaskId writer);
  void withdraw(Claim& claim);
  template <class Found>
  void find_claims(const Access& access, TaskId end, Found found);

  void add_source(LateTask& consumer, Source source);
  void raise_writes(LateTask& producer, LateTask::Link& link, TaskId writer);
  void drop_source(LateTask& consumer, TaskId source);
  void apply(LateTask& consumer, const Gain& gain, TaskId producer);

  void nominate(LateTask& task);
  void enter_candidates(std::vector<TaskSlot*>& ready);
  Claim* obstacle(LateTask& task);

  Window& window_;
  EnteredTasks& entered_;
  AccessIndex<Claim::Holders> claims_;
  std::deque<LateTask> records_;
  std::vector<LateTask*> free_;
  std::atomic<TaskId> newest_overtaker_{0};

  // Held tasks that may be able to enter, lowest id first.
  using Candidate = std::pair<TaskId, LateTask*>;
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates_;
  std::vector<std::pair<LateTask*, LateTask::Link*>> upstream_;  // scratch
  std::vector<TaskRef> before_;                                  // scratch
};

}  // namespace tensormap
