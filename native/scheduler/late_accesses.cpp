#include "scheduler/late_accesses.h"

#include <algorithm>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>

namespace tensormap {
namespace {

using Link = LateTask::Link;
using Result = TaskSlot::Result;

constexpr size_t kMostKept = 16;  // items, by a vector that waits for its next use

template <class Item>
void empty_out(std::vector<Item>& items) {
  items.capacity() > kMostKept ? void(items = std::vector<Item>()) : items.clear();
}

LateTask* late_of(TaskRef task) { return task.finished() ? nullptr : task.slot->late; }

bool is_held(TaskRef task) {
  const LateTask* late = late_of(task);
  return late && late->held();
}

Link* link_of(LateTask* producer, TaskId consumer) {
  if (!producer) return nullptr;
  const auto found = producer->consumers.find(consumer);
  return found == producer->consumers.end() ? nullptr : &found->second;
}

bool await_result(TaskRef task) {
  if (task.finished()) return false;
  std::lock_guard guard(task.slot->lock);
  if (task.finished() || task.slot->result == Result::resolved) return false;
  task.slot->result = Result::awaited;
  return true;
}

}  // namespace

// Records.

LateTask& LateAccesses::record_of(TaskRef task) {
  if (task.slot->late) return *task.slot->late;
  if (free_.empty()) free_.push_back(&records_.emplace_back());
  LateTask& late = *free_.back();
  free_.pop_back();
  late.task = task;
  late.own.owner = late.reads.owner = late.writes.owner = task.id;
  late.stopped_at = 0;
  task.slot->accesses->unpack(late.accesses);
  return *(task.slot->late = &late);
}

void LateAccesses::free_if_unused(LateTask& task) {
  if (task.held() || !task.consumers.empty()) return;
  task.task.slot->late = nullptr;
  empty_out(task.accesses);
  empty_out(task.sources);
  free_.push_back(&task);
}

// Claims.

void LateAccesses::place(Claim& claim, const Footprint& footprint, bool write) {
  if (footprint.empty()) return;
  const Id node = claims_.intern(footprint, write);
  Claim::Holders& holders = claims_[node];
  claim.places.emplace_back(node, holders.emplace_hint(holders.end(), claim.id, &claim));
}

void LateAccesses::extend_own_claim(LateTask& task) {
  for (size_t& at = task.own.accesses; at < task.accesses.size(); ++at) {
    place(task.own, task.accesses[at].footprint, task.accesses[at].write);
  }
}

void LateAccesses::extend_result_claims(LateTask& producer) {
  Claim &reads = producer.reads, &writes = producer.writes;
  if (reads.id == kNoTask) return;
  for (size_t& at = reads.accesses; at < producer.accesses.size(); ++at) {
    const Access& access = producer.accesses[at];
    const bool written = writes.id != kNoTask && !access.constant;
    if (written) place(writes, access.footprint, true);
    if (!written || reads.id < writes.id) place(reads, access.footprint, false);
  }
}

void LateAccesses::set_result_claims(LateTask& producer, TaskId reader, TaskId writer) {
  if (reader == producer.reads.id && writer == producer.writes.id) return;
  withdraw(producer.reads);
  withdraw(producer.writes);
  producer.reads.id = reader;
  producer.writes.id = writer;
  extend_result_claims(producer);
}

void LateAccesses::withdraw(Claim& claim) {
  for (const auto& [node, holder] : claim.places) {
    claims_[node].erase(holder);
    if (claims_[node].empty()) claims_.remove(node);
  }
  for (LateTask* waiter : claim.waiters) nominate(*waiter);
  empty_out(claim.places);
  empty_out(claim.waiters);
  claim.id = kNoTask;
  claim.accesses = 0;
}

// Shows `found` the newest claim below `end` of each footprint that conflicts.
template <class Found>
void LateAccesses::find_claims(const Access& access, TaskId end, Found found) {
  claims_.visit_candidates(access.footprint, access.write, [&](Id node) {
    const Claim::Holders& holders = claims_[node];
    if (holders.begin()->first >= end || !claims_.overlaps(node, access.footprint)) return;
    const auto after = holders.rbegin()->first < end ? holders.end() : holders.lower_bound(end);
    found(*std::prev(after)->second);
  });
}

void LateAccesses::claimants(std::span<const Access> accesses, TaskId end,
                             std::vector<TaskId>& owners) {
  for (const Access& access : accesses) {
    find_claims(access, end, [&](const Claim& claim) { owners.push_back(claim.owner); });
  }
}

// Sources.

bool LateAccesses::await(std::span<const Source> sources) {
  return std::ranges::all_of(
      sources, [&](const Source& source) { return await_result(window_.find(source.producer)); });
}

void LateAccesses::add_source(LateTask& consumer, Source source) {
  LateTask& producer = record_of(window_.find(source.producer));
  const TaskId id = consumer.task.id;
  Link& link =
      producer.consumers.try_emplace(producer.consumers.end(), id, Link{&consumer})->second;
  if (link.count++ == 0) {
    ++consumer.open_sources;
    consumer.sources.push_back(producer.task);
  }
  const TaskId writer = source.writes ? id : consumer.writes.id;
  if (writer != kNoTask) raise_writes(producer, link, writer);
  set_result_claims(producer, std::min(producer.reads.id, id), producer.writes.id);
}

// The task `writer` may write to what comes down `link`.
void LateAccesses::raise_writes(LateTask& producer, Link& link, TaskId writer) {
  for (upstream_.assign(1, {&producer, &link}); !upstream_.empty();) {
    const auto [task, down] = upstream_.back();
    upstream_.pop_back();
    task->writing_links += !std::exchange(down->writes, true);
    if (task->writes.id <= writer) continue;
    set_result_claims(*task, std::min(task->reads.id, down->consumer->task.id), writer);
    for (const TaskRef source : task->sources) {
      LateTask* above = late_of(source);
      if (Link* up = link_of(above, task->task.id)) upstream_.emplace_back(above, up);
    }
  }
}

// A claim that others need keeps its id, which may now be lower than it must be.
void LateAccesses::drop_source(LateTask& consumer, TaskId source) {
  LateTask* producer = late_of(window_.find(source));
  Link* link = link_of(producer, consumer.task.id);
  if (!link || --link->count > 0) return;
  --consumer.open_sources;
  producer->writing_links -= link->writes;
  producer->consumers.erase(consumer.task.id);
  set_result_claims(*producer, producer->consumers.empty() ? kNoTask : producer->reads.id,
                    producer->writing_links == 0 ? kNoTask : producer->writes.id);
  free_if_unused(*producer);
}

// Results.

std::vector<Consumer> LateAccesses::consumers(TaskRef producer) const {
  std::vector<Consumer> found;
  if (const LateTask* late = late_of(producer)) {
    found.reserve(late->consumers.size());
    for (const auto& [id, link] : late->consumers) {
      found.push_back({id, link.consumer->task.slot->argument});
    }
  }
  return found;
}

bool LateAccesses::accepts(TaskRef producer, std::span<const Gain> gains) {
  LateTask* late = late_of(producer);
  if (!late) return true;
  for (auto& [id, link] : late->consumers) link.has_gain = false;
  size_t named = 0;
  for (const Gain& gain : gains) {
    Link* link = link_of(late, gain.consumer);
    if (!link) continue;
    named += !std::exchange(link->has_gain, true);
    for (const Source& source : gain.added) {
      if (source.producer < gain.consumer) continue;
      throw std::invalid_argument("task " + std::to_string(gain.consumer) +
                                  " cannot take the result of task " +
                                  std::to_string(source.producer) + ", which is not earlier");
    }
    if (!await(gain.added)) return false;
  }
  return named == late->consumers.size();
}

void LateAccesses::apply(LateTask& consumer, const Gain& gain, TaskId producer) {
  consumer.task.slot->own_accesses.append(gain.accesses);
  consumer.accesses.insert(consumer.accesses.end(), gain.accesses.begin(), gain.accesses.end());
  extend_result_claims(consumer);
  for (const Source& source : gain.added) {
    if (source.producer != producer) add_source(consumer, source);
  }
  for (const TaskId source : gain.dropped) {
    if (source != producer) drop_source(consumer, source);
  }
}

void LateAccesses::resolve(TaskRef producer, std::span<const Gain> gains,
                           std::vector<TaskSlot*>& ready) noexcept {
  if (producer.finished()) return;
  if (LateTask* late = producer.slot->late) {
    for (const Gain& gain : gains) {
      if (Link* link = link_of(late, gain.consumer)) apply(*link->consumer, gain, producer.id);
    }
    for (const auto& [id, link] : late->consumers) {
      window_.add_edge(producer, *link.consumer->task.slot);
      --link.consumer->open_sources;
      nominate(*link.consumer);
    }
    late->consumers.clear();
    late->writing_links = 0;
    withdraw(late->reads);
    withdraw(late->writes);
    free_if_unused(*late);
    enter_candidates(ready);
  }
  std::lock_guard guard(producer.slot->lock);
  if (!producer.finished()) producer.slot->result = Result::resolved;
}

// Entering.

bool LateAccesses::stops(std::span<const Access> accesses, std::span<const TaskRef> after) {
  bool stopped = std::ranges::any_of(after, is_held);
  for (size_t i = 0; i < accesses.size() && !stopped; ++i) {
    find_claims(accesses[i], kNoTask, [&](const Claim&) { stopped = true; });
  }
  return stopped;
}

void LateAccesses::hold(TaskRef task, std::span<const TaskRef> after,
                        std::span<const Source> sources, std::vector<TaskSlot*>& ready) noexcept {
  LateTask& late = record_of(task);
  late.own.id = task.id;
  std::ranges::copy_if(after, std::back_inserter(late.after), is_held);
  for (const Source& source : sources) add_source(late, source);
  nominate(late);
  enter_candidates(ready);
}

void LateAccesses::nominate(LateTask& task) {
  if (!std::exchange(task.is_candidate, true)) candidates_.emplace(task.task.id, &task);
}

// A task's own claim matters only to higher ids, which come later here. So one that enters at once
// never has to claim what it has just gained.
void LateAccesses::enter_candidates(std::vector<TaskSlot*>& ready) {
  while (!candidates_.empty()) {
    LateTask& late = *candidates_.top().second;
    candidates_.pop();
    late.is_candidate = false;
    Claim* claim = late.open_sources > 0 ? nullptr : obstacle(late);
    if (claim) claim->waiters.push_back(&late);
    if (claim || late.open_sources > 0) {
      extend_own_claim(late);
      continue;
    }
    TaskSlot& task = *late.task.slot;
    before_.clear();
    entered_.add(late.task, late.accesses, before_);
    for (const TaskRef other : before_) {
      if (other.id > std::max<TaskId>(late.task.id, newest_overtaker_))
        newest_overtaker_ = other.id;
    }
    window_.add_edges(before_, task);
    withdraw(late.own);
    free_if_unused(late);
    if (window_.release(task)) ready.push_back(&task);
  }
}

Claim* LateAccesses::obstacle(LateTask& task) {
  for (; !task.after.empty(); task.after.pop_back()) {
    if (is_held(task.after.back())) return &task.after.back().slot->late->own;
  }
  Claim* newest = nullptr;
  for (size_t left = task.accesses.size(); left > 0; --left) {
    find_claims(task.accesses[task.stopped_at], task.task.id, [&](Claim& claim) {
      if (!newest || claim.id > newest->id) newest = &claim;
    });
    if (newest) break;
    if (++task.stopped_at == task.accesses.size()) task.stopped_at = 0;
  }
  return newest;
}

}  // namespace tensormap
