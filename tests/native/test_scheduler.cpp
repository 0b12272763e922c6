// Outcomes, the window, order, widths, queues and the GIL.
#include <algorithm>
#include <numeric>
#include <thread>

#include "scheduler_jobs.h"

using namespace tensormap;
using namespace std::chrono_literals;

namespace {

struct LockHost : Host {
  bool exclusive() const override { return true; }
  void worker_started() override {}
  void enter() override { lock.lock(); }
  void leave() override { lock.unlock(); }
  void worker_stopping() override {}
  std::mutex lock;
};

void a_pending_task_holds_up_only_what_depends_on_it() {
  Bench bench({.workers = 2, .window = 4});
  const TaskId slow = bench.pending({writes(0)}), next = bench.submit(nothing, {reads(0)});
  int count = 0;
  TaskId last = 0;
  for (int i = 0; i < 3000; ++i) last = bench.submit(does([&] { ++count; }), {writes(1)});
  bench.wait(last);
  Scheduler& scheduler = bench.scheduler;
  CHECK(count == 3000 && scheduler.unfinished() == 2 && scheduler.unfinished_before(next) == 1);
  CHECK(!scheduler.finished(slow) && scheduler.finished(100) && !scheduler.finished(last + 1));
  CHECK(scheduler.oldest_unfinished() == slow && !scheduler.wait_for(next, 1ms));
  CHECK(!scheduler.wait_for(last + 1, 1ms) && !scheduler.wait_for_all_before(last, 1ms));
  CHECK(scheduler.conflicts({{writes(0)}}, last).tasks == std::vector{slow, next});
  bench.submit(nothing, {reads(0)});
  bench.submit(nothing, {reads(0)});
  CHECK(bench.offer({}) == Submitted::full);
  CHECK(!scheduler.complete(next, Outcome::done));  // it has not started
  bench.complete(slow);
  bench.wait();
  CHECK(!scheduler.complete(slow, Outcome::done) && !scheduler.resume(slow));
  scheduler.stop();
  CHECK(bench.offer({}) == Submitted::full);
}

void a_task_can_be_completed_or_resumed_before_its_job_returns() {
  Bench bench({.workers = 2});
  int turns = 0;
  bench.submit(
      [&](const Turn& turn) {
        Scheduler& scheduler = bench.scheduler;
        CHECK(++turns < 5 ? scheduler.resume(turn.id)
                          : scheduler.complete(turn.id, Outcome::failed));
        CHECK(!scheduler.resume(turn.id) && !scheduler.finished(turn.id));
        return Outcome::pending;
      },
      {writes(0)});
  bench.wait();
  CHECK(turns == 5 && bench.scheduler.cause_for({{reads(0)}}, 1) == 0);
}

void stop_waits_for_a_completion_from_another_thread() {
  for (int round = 0; round < 50; ++round) {
    JoiningThread completer;
    Bench bench({.workers = 1});
    const TaskId task = bench.pending({writes(0)});
    bench.submit(nothing, {reads(0)});
    completer = JoiningThread([&bench, task] { bench.complete(task); });
  }
}

void only_a_large_and_idle_map_shrinks() {
  constexpr size_t kLarge = 1 << 18;
  Bench bench({.workers = 2});
  Scheduler& scheduler = bench.scheduler;
  for (int round = 0; round < 3; ++round) {
    CHECK(!scheduler.shrink_map_beyond(kLarge));
    const TaskId slow = bench.pending({writes(0)});
    for (int cell = 1; cell < 5000; ++cell) bench.submit(nothing, {writes(cell)});
    CHECK(!scheduler.shrink_map_beyond(kLarge));
    CHECK(scheduler.conflicts({{reads(0)}}, scheduler.next_id()).tasks == std::vector{slow});
    bench.complete(slow);
    bench.wait();
    CHECK(scheduler.shrink_map_beyond(kLarge));
  }
}

void higher_priority_runs_first_and_then_the_oldest() {
  for (const bool follows_first : {false, true}) {
    Bench bench({.workers = 1});
    std::vector<std::pair<int, int>> order;
    Counter& go = bench.occupy({writes(0)});
    for (int i = 0; i < 500; ++i) {
      const int priority = i * 7 % 5 - 2;
      bench.submit(does([&, i, priority] { order.emplace_back(-priority, i); }),
                   {reads(follows_first ? 0 : 1)}, {.priority = priority});
    }
    go.add();
    bench.wait();
    CHECK(order.size() == 500 && std::ranges::is_sorted(order));
  }
}

// Tasks that outlast a slice, submitted one chain after another.
void no_chain_waits_for_the_end_of_the_others() {
  Bench bench({.workers = 1});
  std::vector<int> order;
  Counter& go = bench.occupy();
  for (int i = 0; i < 30; ++i) {
    const auto step = [&, i] { std::this_thread::sleep_for(2100us), order.push_back(i / 10); };
    bench.submit(does(step), {writes(i / 10)});
  }
  go.add();
  bench.wait();
  for (int chain = 0; chain < 3; ++chain) CHECK(std::count(&order[0], &order[15], chain) >= 3);
}

void tasks_that_wait_for_each_other_all_get_a_worker() {
  LockHost host;
  Bench bench({.workers = 8}, &host);
  for (const Lane lane : {Lane::native, Lane::python}) {
    for (int i = 0; i < 20000; ++i) bench.submit(nothing, {}, {.lane = lane});
    Counter& arrived = bench.counters.emplace_back();
    const auto meet = [&] {
      if (lane == Lane::python) host.leave();
      arrived.add();
      arrived.wait(8);
      if (lane == Lane::python) host.enter();
    };
    for (int i = 0; i < 8; ++i) bench.submit(does(meet), {}, {.lane = lane});
    bench.wait();
    CHECK(arrived.count() == 8);
  }
}

void wide_tasks_take_their_share_of_the_workers() {
  LockHost host;
  std::atomic<int> taken{0}, ran{0};
  Bench bench({.workers = 4, .window = 32}, &host);
  for (int i = 0; i < 1500; ++i) {
    const uint16_t width = i % 5 ? 1 : 1 + i % 6;
    const auto run = [&, share = std::min<int>(width, 4)] {
      CHECK((taken += share) <= 4);
      std::this_thread::yield();
      taken -= share;
      ++ran;
    };
    bench.submit(does(run), {}, {.lane = i % 3 ? Lane::native : Lane::python, .width = width});
  }
  bench.wait();
  CHECK(ran == 1500);
}

void a_queue_has_workers_of_its_own() {
  Bench bench({.workers = 1, .more_queues = {{.workers = 2}}});
  Counter& go = bench.occupy();
  const auto on_the_others = [](const Turn& turn) {
    CHECK((turn.worker == 1 || turn.worker == 2) && Scheduler::this_worker()->index == turn.worker);
    return Outcome::done;
  };
  bench.wait(bench.submit(on_the_others, {}, {.queue = 1}));
  go.add();
  CHECK(bench.scheduler.workers() == 3 && bench.scheduler.workers(1) == 2);
  for (const Extras& bad : {Extras{.queue = 2}, Extras{.lane = Lane::python}, Extras{.after = {2}},
                            Extras{.sources = {{2, false}}}}) {
    CHECK(throws<std::invalid_argument>([&] { bench.submit(nothing, {}, bad); }));
  }
  CHECK(bench.scheduler.next_id() == 2);
}

void waiting_threads_can_run_the_tasks() {
  for (const int workers : {1, 3}) {
    Scheduler scheduler({.workers = workers, .caller_helps = true});
    CHECK(scheduler.workers() == workers - 1);
    const auto caller = [&](int cell) {
      int count = 0;
      const Job job{[](void* n, const Turn&) { return ++*static_cast<int*>(n), Outcome::done; },
                    &count};
      for (int round = 1; round <= 100; ++round) {
        TaskId last = 0;
        for (int i = 0; i < 10; ++i) {
          scheduler.try_submit(job, {{writes(cell)}}, {}, {}, [&](TaskId id) { last = id; });
        }
        CHECK(scheduler.help_until([&] { return scheduler.finished(last); }, kPatience));
        CHECK(count == 10 * round);
      }
    };
    const JoiningThread first(caller, 0), second(caller, 1);
    CHECK(!scheduler.help_until([] { return false; }, 1ms));
  }
}

// Nothing but giving way lets the workers in here, and the window is too large to force it.
void the_submitter_and_the_workers_take_turns() {
  LockHost host;
  int python = 0, submitted = 0;
  std::atomic<int> native{0};
  Bench bench({.workers = 3, .window = 1 << 20}, &host);
  host.enter();
  for (; python < 20000; ++submitted) {
    CHECK(submitted < 500000);
    bench.submit(does([&] { ++python; }), {}, {.lane = Lane::python});
    bench.submit(does([&] { ++native; }));
    if (bench.scheduler.should_give_way(Clock::now())) {
      host.leave();
      bench.scheduler.give_way();
      host.enter();
    }
  }
  host.leave();
  bench.wait();
  CHECK(python == submitted && native == submitted);
}

// Failures.

std::optional<TaskId> cause_of(Bench& bench, const std::vector<Access>& accesses) {
  std::optional<TaskId> cause;
  bench.wait(
      bench.submit([&](const Turn& turn) { return cause = turn.cause, Outcome::done; }, accesses));
  return cause;
}

void a_forgiven_cause_still_skips_the_earlier_tasks() {
  Bench bench({.workers = 2});
  Scheduler& scheduler = bench.scheduler;
  const TaskId failed = bench.submit(fails, {writes(0), writes(1)}),
               gate = bench.pending({writes(2)});
  std::optional<TaskId> cause;
  bench.submit([&](const Turn& turn) { return cause = turn.cause, Outcome::done; },
               {reads(0), reads(2)});
  bench.wait(failed);
  scheduler.forgive(failed, scheduler.next_id());
  CHECK(!cause_of(bench, {reads(1)}) && scheduler.has_failures());
  bench.complete(gate);
  bench.wait();
  CHECK(cause == failed && !scheduler.has_failures());
}

void forgiving_all_covers_tasks_that_fail_later() {
  Bench bench({.workers = 2});
  const TaskId task = bench.pending({writes(0)});
  bench.scheduler.forgive_all(task + 1);
  CHECK(bench.scheduler.complete(task, Outcome::failed));
  CHECK(!cause_of(bench, {reads(0)}) && !bench.scheduler.has_failures());
}

void a_job_can_name_its_cause_before_it_ends() {
  Bench bench({.workers = 2});
  const TaskId first = bench.submit(fails),
               second = bench.pending({reads(0), writes(1), writes(2)});
  bench.scheduler.fail(second, first);
  CHECK(bench.scheduler.cause_for({{reads(1)}}, second + 1) == first);
  CHECK(bench.scheduler.complete(second, Outcome::failed));
  CHECK(!cause_of(bench, {reads(0)}) && cause_of(bench, {writes(0)}) == first);
  bench.scheduler.forget(Footprint({}, 0, 2));
  CHECK(!cause_of(bench, {writes(0, 2)}) && cause_of(bench, {reads(2)}) == first);
}

void a_bare_call_is_made_unless_it_is_skipped() {
  int calls = 0;
  std::vector<TaskId> causes;
  Bench bench({.workers = 1, .call_skipped = [&](TaskId cause) { causes.push_back(cause); }});
  const Job job{
      .run = nullptr, .argument = &calls, .call = [](void* n) { ++*static_cast<int*>(n); }};
  bench.submit(fails, {writes(0)});
  for (const int cell : {0, 1})
    bench.scheduler.try_submit(job, {{reads(cell)}}, {}, {}, [](TaskId) {});
  bench.wait();
  CHECK(calls == 1 && causes == std::vector<TaskId>{0});
}

}  // namespace

int main() {
  a_bare_call_is_made_unless_it_is_skipped();
  a_pending_task_holds_up_only_what_depends_on_it();
  a_task_can_be_completed_or_resumed_before_its_job_returns();
  stop_waits_for_a_completion_from_another_thread();
  only_a_large_and_idle_map_shrinks();
  higher_priority_runs_first_and_then_the_oldest();
  no_chain_waits_for_the_end_of_the_others();
  tasks_that_wait_for_each_other_all_get_a_worker();
  wide_tasks_take_their_share_of_the_workers();
  a_queue_has_workers_of_its_own();
  waiting_threads_can_run_the_tasks();
  the_submitter_and_the_workers_take_turns();
  a_forgiven_cause_still_skips_the_earlier_tasks();
  forgiving_all_covers_tasks_that_fail_later();
  a_job_can_name_its_cause_before_it_ends();
}
