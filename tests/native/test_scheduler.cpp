// What the C API does not reach: the pacer, an exclusive host, retries and plans.
#include <mutex>
#include <numeric>
#include <vector>

#include "check.h"
#include "scheduler/scheduler.h"

using namespace tensormap;
using namespace std::chrono_literals;

namespace {

// The share of 20,000 tasks that run wide, when they cost so much each in the two modes.
double wide_share(Duration narrow_cost, Duration wide_cost) {
  Pacer pacer(8us, 1ms, 2);
  Instant now;
  int wide = 0;
  for (int i = 0; i < 20000; ++i) {
    wide += pacer.wide();
    pacer.count(1, now += pacer.wide() ? wide_cost : narrow_cost);
  }
  return wide / 20000.0;
}

void the_pacer_leaves_alone_workers_that_use_cpu_at_once() {
  Pacer pacer(8us, 1ms, 2);
  Instant now;
  for (int task = 0; task < 10'000; ++task) {
    const Duration cost = task / 20 % 2 ? 5us : 300us;
    pacer.count(1, now += cost, 2 * cost);
    CHECK(pacer.wide());
  }
}

void the_pacer_keeps_the_cheaper_mode() {
  CHECK(wide_share(50us, 26us) > 0.95);
  CHECK(wide_share(50us, 150us) < 0.05);
  CHECK(wide_share(20us, 20us) < 0.05);
  CHECK(wide_share(200us, 200us) > 0.9);
  CHECK(wide_share(4ms, 2ms) == 1);
  CHECK(wide_share(1us, 3us) < 0.05);
}

struct LockHost : Host {
  bool exclusive() const override { return true; }
  void worker_started() override {}
  void enter() override { lock.lock(); }
  void leave() override { lock.unlock(); }
  void worker_stopping() override {}
  std::mutex lock;
};

void submit(Scheduler& scheduler, Job job, std::span<const TaskId> after = {}) {
  while (!scheduler.try_submit(job, {}, after, [](TaskId) {})) scheduler.wait_for_room(1s);
}

// Nothing but giving way lets the workers in here, and the window is too large to force it.
void the_submitter_and_the_workers_take_turns() {
  LockHost host;
  Scheduler scheduler({.workers = 3, .window = 1 << 20}, &host);
  int hosted = 0;
  std::atomic<int> native{0};
  int submitted = 0;
  host.enter();
  for (; hosted < 20000; ++submitted) {
    CHECK(submitted < 500000);
    submit(scheduler, {[](void* n) { ++*static_cast<int*>(n); }, &hosted, Lane::hosted});
    submit(scheduler, {[](void* n) { ++*static_cast<std::atomic<int>*>(n); }, &native});
    if (scheduler.should_give_way(Clock::now())) {
      host.leave();
      scheduler.give_way();
      host.enter();
    }
  }
  host.leave();
  scheduler.stop();
  CHECK(hosted == submitted && native == submitted);
}

struct Link {
  TaskId id;
  std::vector<TaskId>* order;
  static void append(void* link) {
    static_cast<Link*>(link)->order->push_back(static_cast<Link*>(link)->id);
  }
};

std::vector<Link> links(size_t count, std::vector<TaskId>& order) {
  std::vector<Link> result;
  for (TaskId id = 0; id < count; ++id) result.push_back({id, &order});
  return result;
}

bool counts_up(const std::vector<TaskId>& order, size_t count) {
  std::vector<TaskId> expected(count);
  std::iota(expected.begin(), expected.end(), 0);
  return order == expected;
}

void a_job_can_ask_to_be_run_again_later() {
  std::vector<TaskId> order;
  std::vector<Link> chain = links(3000, order);
  Scheduler scheduler({.workers = 4, .window = 50});
  const auto in_turn = [](void* link) {
    Scheduler::Worker& worker = *Scheduler::this_worker();
    const TaskId id = static_cast<Link*>(link)->id;
    if (id == 0 || worker.scheduler->finished(id - 1)) return Link::append(link);
    worker.retry_after = id - 1;
  };
  for (Link& link : chain) submit(scheduler, {in_turn, &link});
  scheduler.stop();
  CHECK(counts_up(order, chain.size()));
}

void a_plan_runs_in_its_order_through_any_window() {
  std::vector<TaskId> order;
  std::vector<Link> chain = links(1000, order);
  Plan plan;
  for (Link& link : chain) {
    plan.jobs.push_back({Link::append, &link});
    if (link.id > 0) plan.before.push_back(static_cast<uint32_t>(link.id - 1));
    plan.starts.push_back(plan.before.size());
  }
  for (const size_t window : {1, 7, 16384}) {
    Scheduler scheduler({.workers = 3, .window = window});
    for (int run = 0; run < 2; ++run, order.clear()) {
      CHECK(scheduler.try_reserve() && !scheduler.try_reserve());
      CHECK(!scheduler.try_submit(plan.jobs[0], {}, {}, [](TaskId) {}));
      for (size_t at = 0; (at = scheduler.submit_plan(plan, 0, at)) < chain.size();) {
        scheduler.wait_while_full(1s);
      }
      CHECK(scheduler.wait_for_all_before(scheduler.next_id(), 100s));
      scheduler.release();
      CHECK(counts_up(order, chain.size()));
    }
  }
}

}  // namespace

int main() {
  the_pacer_keeps_the_cheaper_mode();
  the_pacer_leaves_alone_workers_that_use_cpu_at_once();
  the_submitter_and_the_workers_take_turns();
  a_job_can_ask_to_be_run_again_later();
  a_plan_runs_in_its_order_through_any_window();
}
