// Late accesses: who is held and who is not, and shapes that must take linear time.
#include "scheduler_jobs.h"

using namespace tensormap;

namespace {

// With one worker, tasks that are ready start in order: once a later one has run, so would this.
bool is_held(Bench& bench, TaskId task) {
  bench.wait(bench.submit(nothing, {}, {.priority = -1}));
  return !bench.scheduler.finished(task);
}

void a_claim_holds_only_what_the_result_could_conflict_with() {
  Bench bench({.workers = 1});
  Access table = reads(1);
  table.constant = true;
  const TaskId producer = bench.pending({reads(0), table});
  const TaskId reader = bench.submit(nothing, {}, {.sources = {{producer, false}}});
  CHECK(is_held(bench, reader) && !is_held(bench, bench.submit(nothing, {reads(0)})));
  const TaskId writer = bench.submit(nothing, {}, {.sources = {{reader, true}}});
  const TaskId user = bench.submit(nothing, {reads(0)});
  CHECK(is_held(bench, user) && !is_held(bench, bench.submit(nothing, {reads(1), writes(2)})));
  CHECK(!bench.scheduler.conflicts({{reads(0)}}, writer).ask_again);
  const auto conflicts = bench.scheduler.conflicts({{reads(0)}}, writer + 1);
  CHECK(conflicts.ask_again && conflicts.tasks == std::vector{producer});
  bench.complete(producer);
  bench.wait();
}

void resolve_refuses_what_it_has_not_seen() {
  Bench bench({.workers = 1});
  Scheduler& scheduler = bench.scheduler;
  const TaskId other = bench.pending(), producer = bench.pending();
  const TaskId first = bench.submit(nothing, {}, {.sources = {{producer, true}}});
  const TaskId second = bench.submit(nothing, {}, {.sources = {{producer, true}}});
  const auto consumers = scheduler.consumers(producer);
  CHECK(consumers.size() == 2 && consumers[0].id == first && consumers[1].id == second);
  CHECK(consumers[1].argument == &bench.bodies.back());
  CHECK(scheduler.resolve(other, {}));
  CHECK(!scheduler.resolve(producer, {{{first}, {first}}}));
  CHECK(!scheduler.resolve(producer, {{{first}, {second, {}, {{other, false}}}}}));
  CHECK(throws<std::invalid_argument>(
      [&] { scheduler.resolve(producer, {{{first, {}, {{second, false}}}, {second}}}); }));
  CHECK(scheduler.resolve(producer, {{{second}, {first}}}));
  CHECK(is_held(bench, first));  // by its edge from the producer
  const TaskId next = scheduler.next_id();
  CHECK(bench.offer({}, {.sources = {{producer, false}}}) == Submitted::stale);
  bench.complete(producer);
  bench.complete(other);
  bench.wait();
  CHECK(bench.offer({}, {.sources = {{first, false}}}) == Submitted::stale);
  CHECK(scheduler.next_id() == next);
}

void a_source_goes_when_it_was_dropped_as_often_as_given() {
  Bench bench({.workers = 1});
  const TaskId slow = bench.pending({reads(0)}), a = bench.pending(), b = bench.pending();
  const TaskId consumer =
      bench.submit(nothing, {}, {.sources = {{slow, false}, {a, false}, {slow, true}, {b, false}}});
  const TaskId user = bench.submit(nothing, {reads(0)});
  for (const TaskId producer : {a, b}) {
    CHECK(is_held(bench, consumer) && is_held(bench, user));
    CHECK(bench.scheduler.resolve(producer, {{{consumer, {}, {}, {slow}}}}));
    bench.complete(producer);
  }
  bench.wait(consumer);
  bench.wait(user);
  CHECK(bench.scheduler.consumers(slow).empty());
  bench.complete(slow);
}

// Gives every consumer these accesses.
Body returns(Scheduler& scheduler, const std::vector<Access>& result, size_t& calls) {
  return [&scheduler, result, &calls](const Turn& turn) {
    std::vector<Gain> gains;
    for (const Consumer& consumer : scheduler.consumers(turn.id))
      gains.push_back({consumer.id, result});
    CHECK(scheduler.resolve(turn.id, gains));
    ++calls;
    return Outcome::done;
  };
}

// At these sizes a quadratic step would outlast the test's time limit.
void large_shapes_end() {
  constexpr int kMany = 30000;
  Bench bench({.workers = 1, .window = 1 << 20});
  size_t calls = 0;
  const auto giving = [&](const std::vector<Access>& result) {
    return returns(bench.scheduler, result, calls);
  };
  Counter& go = bench.occupy();
  TaskId last = bench.submit(giving({}));
  for (int i = 0; i < kMany; ++i) {  // a chain that only its last link writes to
    last = bench.submit(giving({reads(0)}), {reads(1)}, {.sources = {{last, i == kMany - 1}}});
  }
  for (int i = 0; i < kMany; ++i) {  // methods of one object
    last = bench.submit(giving({}), {writes(2), writes(3), writes(4)}, {.sources = {{last, true}}});
  }
  std::vector<Source> producers;
  std::vector<Access> arrays;
  const TaskId root = bench.submit(giving({writes(5)}));
  for (int i = 0; i < kMany; ++i) {
    arrays.push_back(writes(10 + i));
    producers.push_back(
        {bench.submit(giving({arrays.back()}), {}, {.sources = {{root, true}}}), true});
  }
  last = bench.submit(giving(arrays), {}, {.sources = producers});
  bench.submit(giving({}), {}, {.sources = {{last, true}}});
  go.add();
  bench.wait();
  CHECK(calls == 3 * kMany + 4);
}

}  // namespace

int main() {
  a_claim_holds_only_what_the_result_could_conflict_with();
  resolve_refuses_what_it_has_not_seen();
  a_source_goes_when_it_was_dropped_as_often_as_given();
  large_shapes_end();
}
