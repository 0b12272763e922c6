// The scheduler's parts, each alone.
#include <algorithm>
#include <random>
#include <set>
#include <thread>

#include "scheduler_jobs.h"

using namespace tensormap;
using namespace std::chrono_literals;

namespace {

// The share of 20,000 tasks that run parallel, when they cost so much each in the two modes.
double parallel_share(Duration serial_cost, Duration parallel_cost) {
  Pacer pacer(8us, 1ms, 2);
  Instant now;
  int parallel = 0;
  for (int i = 0; i < 20000; ++i) {
    parallel += pacer.parallel();
    pacer.count(1, now += pacer.parallel() ? parallel_cost : serial_cost);
  }
  return parallel / 20000.0;
}

void the_pacer_leaves_alone_workers_that_use_cpu_at_once() {
  Pacer pacer(8us, 1ms, 2);
  Instant now;
  for (int task = 0; task < 10'000; ++task) {
    const Duration cost = task / 20 % 2 ? 5us : 300us;
    pacer.count(1, now += cost, 2 * cost);
    CHECK(pacer.parallel());
  }
}

void the_pacer_keeps_the_cheaper_mode() {
  CHECK(parallel_share(50us, 26us) > 0.95);
  CHECK(parallel_share(50us, 150us) < 0.05);
  CHECK(parallel_share(20us, 20us) < 0.05);
  CHECK(parallel_share(200us, 200us) > 0.9);
  CHECK(parallel_share(4ms, 2ms) == 1);
  CHECK(parallel_share(1us, 3us) < 0.05);
}

void the_pacer_stays_parallel_while_stalls_keep_coming() {
  Pacer pacer(8us, 1ms, 2);
  Instant now;
  int stalls = 0;
  for (int task = 1; task <= 1'000'000; ++task) {
    pacer.count(1, now += 1us);
    if (task % 200 > 0 || pacer.parallel()) continue;
    pacer.stalled(now += 1ms);
    ++stalls;
  }
  CHECK(stalls > 0 && stalls < 20);
  for (int task = 0; task < 300'000; ++task) pacer.count(1, now += 1us);
  CHECK(!pacer.parallel());
}

void packed_accesses_come_back_as_they_were() {
  std::mt19937 random(1);
  std::vector<Access> given, back;
  PackedAccesses packed;
  for (int i = 0; i < 500; ++i) {
    int64_t shape[7], strides[7], reach = 4;
    const size_t rank = random() % 8;
    for (size_t axis = 0; axis < rank; ++axis) {
      shape[axis] = 1 + random() % 4;
      reach = shape[axis] * (strides[axis] = reach + random() % 3);
    }
    const Storage storage{static_cast<Storage::Kind>(random() % 6), random() % 2, random() % 2};
    given.emplace_back(Strided{storage, i, 4, rank, shape, strides}, random() % 2);
    given.back().constant = random() % 2;
    packed.append({&given.back(), 1});
  }
  packed.append({{reads(5, 0)}});  // an empty one is left out
  packed.unpack(back);
  CHECK(std::ranges::equal(given, back, [](const Access& a, const Access& b) {
    return a.footprint == b.footprint && a.footprint.last == b.footprint.last &&
           a.footprint.run_is_item == b.footprint.run_is_item && a.write == b.write &&
           a.constant == b.constant;
  }));
  packed.clear();
  packed.append({{writes(1 << 20, 4096)}});
  CHECK(packed.bytes() == 24);
}

void a_ready_queue_agrees_with_a_sorted_set() {
  std::mt19937 random(2);
  ReadyQueue queue;
  std::set<std::tuple<int, Instant, TaskId>> model;
  for (TaskId id = 0; id < 20000; ++id) {
    const Rank rank{random() % 9 == 0, Instant(1ns * (id + random() % 4)), id};
    queue.push({{{rank, nullptr}}});
    model.emplace(-rank.priority, rank.since, id);
    CHECK(queue.size() == model.size() && queue.first().id == std::get<2>(*model.begin()));
    ReadyTask room[8];
    const size_t wanted = random() % 4 ? 0 : random() % 9, count = queue.pop({room, wanted});
    CHECK(count == std::min(wanted, model.size()));
    for (size_t i = 0; i < count; ++i) {
      CHECK(room[i].rank.id == std::get<2>(model.extract(model.begin()).value()));
    }
  }
}

void thieves_get_each_task_once() {
  constexpr TaskId kTasks = 20000;
  LaneQueues queues(3);
  std::vector<TaskSlot> slots(kTasks);
  std::atomic<TaskId> taken{0};
  std::vector<JoiningThread> thieves;
  for (size_t thief = 0; thief < 3; ++thief) {
    thieves.emplace_back([&, thief] {
      while (taken < kTasks) {
        const auto choice = queues.choose();
        TaskSlot* task = choice ? queues.take(*choice, queues.local(thief), thief).task : nullptr;
        task ? void((++task->edges, ++taken)) : std::this_thread::yield();
      }
    });
  }
  for (TaskId id = 0; id < kTasks; ++id) queues.submitted().push({{{{0, {}, id}, &slots[id]}}});
  thieves.clear();
  CHECK(std::ranges::all_of(slots, [](const TaskSlot& task) { return task.edges == 1; }));
}

// Each item is added only when the last was taken, so one lost wake-up is a hang.
void no_wake_up_is_lost() {
  IdleWorkers idle(3);
  IdleWorkers::WorkerWaiter waiters[3];
  std::atomic<bool> item{false}, stop{false};
  Counter taken;
  std::vector<JoiningThread> workers;
  for (auto& waiter : waiters) {
    workers.emplace_back([&, own = &waiter] {
      while (!stop) {
        idle.start_searching();
        idle.sleep(*own, kLongSleep, [&] { return item || stop; });
        idle.stop_searching();
        if (item.exchange(false)) taken.add();
      }
    });
  }
  for (int round = 1; round <= 2000; ++round) {
    item = true;
    if (idle.needs_waking()) idle.wake(1);
    taken.wait(round);
  }
  stop = true;
  idle.wake(INT32_MAX);
}

void a_sleep_can_time_out() {
  IdleWorkers idle(1);
  IdleWorkers::WorkerWaiter waiter;
  idle.start_searching();
  CHECK(!idle.sleep(waiter, 1ms, [&] { return !idle.needs_waking(); }));
  CHECK(idle.searching() == 1 && !idle.any_sleeping());
}

void skipped_tasks_on_the_same_footprints_add_no_marks() {
  Failures failures;
  TaskSlot task;
  task.accesses = &task.own_accesses;
  const auto turn = [&](TaskId id, const std::vector<Access>& accesses) -> TaskSlot& {
    task.id = id;
    task.spoiled = false;
    task.own_accesses.clear();
    task.own_accesses.append(accesses);
    return task;
  };
  constexpr int kTiles = 8000, kSum = kTiles, kTable = kTiles + 1;
  TaskId id = 0;
  for (int tile = 0; tile < kTiles; ++tile, ++id) {
    CHECK(!failures.check(turn(id, {reads(kTable), writes(tile)})));
    failures.spoil(task, id);
    CHECK(failures.check(turn(++id, {reads(tile), writes(kSum)})) == 0);
  }
  const size_t marks = failures.marks();
  CHECK(marks == 3 * kTiles + 1);
  for (int i = 0; i < 20000; ++i) {
    CHECK(failures.check(turn(id++, {reads(0, kTiles), writes(kSum)})) == 0);
  }
  CHECK(failures.marks() == marks + 1);
  failures.forget(Footprint({}, 0, kTable + 1));
  CHECK(failures.marks() == 0 && !failures.any());
}

}  // namespace

int main() {
  the_pacer_keeps_the_cheaper_mode();
  the_pacer_leaves_alone_workers_that_use_cpu_at_once();
  the_pacer_stays_parallel_while_stalls_keep_coming();
  packed_accesses_come_back_as_they_were();
  a_ready_queue_agrees_with_a_sorted_set();
  thieves_get_each_task_once();
  no_wake_up_is_lost();
  a_sleep_can_time_out();
  skipped_tasks_on_the_same_footprints_add_no_marks();
}
