// The C runtime's queues, failures, deferred completion, ring heap and replay: random programs
// against the same calls in order, then each promise and each misuse.
#include <atomic>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <latch>
#include <mutex>
#include <set>
#include <string>

#include "tensormap/tensormap.h"
#include "view_model.h"

namespace {

bool fails(tm_status status, tm_status expected, const std::string& text) {
  return status == expected && std::strstr(tm_last_error(), text.c_str());
}

constexpr const char* kQueues[] = {"matrix", "vector"};

tm_runtime* make_runtime(size_t heap_size = 0, uint64_t window = 0, bool trace = false,
                         tm_method method = TM_EXACT) {
  const tm_queue queues[] = {{sizeof(tm_queue), 1, 0, kQueues[0]},
                             {sizeof(tm_queue), 3, 0, kQueues[1]}};
  const tm_runtime_config config{sizeof config, method,  window, queues, 2,
                                 heap_size,     nullptr, trace};
  tm_runtime* runtime;
  CHECK(tm_runtime_create_with(&config, &runtime) == TM_OK);
  return runtime;
}

// A task that calls a copy of `body`, which must be trivial to copy.
template <class Body>
tm_task task_of(Body& body, const tm_view* read = nullptr, const tm_view* write = nullptr) {
  const auto call = [](void* copy, const tm_turn* turn) {
    return (*static_cast<Body*>(copy))(*turn);
  };
  return {sizeof(tm_task), 0,           nullptr, nullptr, call,  nullptr,
          &body,           sizeof body, read,    !!read,  write, !!write};
}

template <class Body>
uint64_t submit(tm_runtime* runtime, const tm_view* write, Body body, int priority = 0) {
  tm_task task = task_of(body, nullptr, write);
  task.priority = priority;
  uint64_t id;
  CHECK(tm_runtime_submit_task(runtime, &task, &id) == TM_OK);
  return id;
}

struct Slice {
  uint64_t* data;
  int64_t count, stride;  // the stride in bytes
  uint64_t& at(int64_t i) const { return data[i * stride / 8]; }
  tm_view view() const { return tm_array(data, 1, &count, &stride, 8); }
};

enum class Way { at_once, on_device, completing_itself };
class Device;

// Plain reads and writes, so that ThreadSanitizer sees any that the runtime failed to order.
struct Step {
  Slice source, target;
  bool overwrites, fails;
  Way way;
  Device* device;
  char* fate;  // 'd'one, 'f'ailed or 's'kipped

  tm_outcome work() const {
    *fate = fails ? 'f' : 'd';
    if (fails) return TM_FAILED;
    uint64_t sum = 1;
    for (int64_t i = 0; i < source.count; ++i) sum = sum * 31 + source.at(i);
    for (int64_t i = 0; i < target.count; ++i)
      target.at(i) = (overwrites ? i : 7 * target.at(i)) + sum;
    return TM_DONE;
  }
  tm_outcome operator()(const tm_turn& turn) const;
};

// Threads that do steps and complete their tasks, newest first.
class Device {
 public:
  ~Device() {
    for (size_t i = 0; i < std::size(threads_); ++i) start(nullptr, {});
  }
  void start(const Step* step, tm_turn turn) {
    const std::lock_guard guard(lock_);
    work_.emplace_back(step, turn);
    started_.notify_one();
  }

 private:
  void serve() {
    for (;;) {
      std::unique_lock guard(lock_);
      started_.wait(guard, [&] { return !work_.empty(); });
      const auto [step, turn] = work_.back();
      work_.pop_back();
      guard.unlock();
      if (!step) return;
      CHECK(tm_runtime_complete(turn.runtime, turn.task, step->work()) == TM_OK);
    }
  }

  std::mutex lock_;
  std::condition_variable started_;
  std::vector<std::pair<const Step*, tm_turn>> work_;
  JoiningThread threads_[2] = {JoiningThread([this] { serve(); }),
                               JoiningThread([this] { serve(); })};
};

tm_outcome Step::operator()(const tm_turn& turn) const {
  if (way == Way::at_once) return work();
  if (way == Way::on_device) device->start(this, turn);
  if (way == Way::completing_itself)
    CHECK(tm_runtime_complete(turn.runtime, turn.task, work()) == TM_OK);
  return TM_PENDING;
}

// Runs steps at once, and skips those that conflict with a failed or skipped one.
struct InOrder {
  void run(const Step& step) {
    bool skip = false;
    for (int64_t i = 0; i < step.source.count; ++i) skip |= written.contains(&step.source.at(i));
    for (int64_t i = 0; i < step.target.count; ++i) {
      skip |= written.contains(&step.target.at(i)) || read.contains(&step.target.at(i));
    }
    if (!skip && step.work() == TM_DONE) return;
    if (skip) *step.fate = 's';
    ++(skip ? skipped : failed);
    for (int64_t i = 0; i < step.source.count; ++i) read.insert(&step.source.at(i));
    for (int64_t i = 0; i < step.target.count; ++i) written.insert(&step.target.at(i));
  }

  std::set<const uint64_t*> read, written;
  size_t failed = 0, skipped = 0;
};

constexpr int64_t kLength = 256;

// One program, in a runtime and beside it in order, each on memory of its own.
class TwinProgram {
 public:
  TwinProgram(Random& random, tm_runtime* runtime, Device& device)
      : random_(random), runtime_(runtime), device_(device) {}

  void add_steps(int count) {
    for (int i = 0; i < count; ++i) {
      if (random_.below(4)) {
        add(any_slice(), any_slice(), false);
        continue;
      }
      // Through a temporary buffer. It is in order only if a new buffer is free of old failures.
      const int64_t size = 1 + random_.below(40);
      tm_scope scope;
      void* buffer;
      CHECK(tm_runtime_open_scope(runtime_, &scope) == TM_OK);
      CHECK(tm_runtime_alloc(runtime_, scope, 8 * size, &buffer) == TM_OK);
      std::memset(buffer, 0xee, 8 * size);  // which no task may see or disturb
      const Slices temporary{{static_cast<uint64_t*>(buffer), size, 8},
                             {temporaries_.emplace_back(size).data(), size, 8}};
      add(any_slice(), temporary, true);
      for (int64_t left = random_.below(3); left > 0; --left) add(temporary, any_slice(), false);
      CHECK(tm_runtime_close_scope(runtime_, scope) == TM_OK);
    }
  }

  // `status` is from a wait for all the steps since the last `forget_steps`.
  void compare(tm_status status) {
    InOrder expected;
    for (const Step& step : twins_) expected.run(step);
    const std::string counts = std::to_string(expected.failed) + " failed and " +
                               std::to_string(expected.skipped) + " skipped";
    CHECK(expected.failed ? fails(status, TM_TASK_FAILED, "all, " + counts) : status == TM_OK);
    CHECK(fates_[0] == fates_[1] && data_[0] == data_[1]);
  }
  void forget_steps() { twins_.clear(); }

 private:
  using Slices = std::pair<Slice, Slice>;

  Slices any_slice() {
    const int64_t count = 1 + random_.below(6), step = 1 + random_.below(3);
    const int64_t start = random_.below(kLength - count * step);
    return {{&data_[0][start], count, 8 * step}, {&data_[1][start], count, 8 * step}};
  }

  void add(const Slices& source, const Slices& target, bool overwrites) {
    const bool failing = random_.below(120) == 0;
    Step step{source.first,
              target.first,
              overwrites,
              failing,
              Way(random_.below(3)),
              &device_,
              &fates_[0].emplace_back()};
    twins_.push_back({source.second, target.second, overwrites, failing, Way::at_once, nullptr,
                      &fates_[1].emplace_back()});
    const tm_view read = step.source.view(), write = step.target.view();
    tm_task task = task_of(step, &read, &write);
    task.priority = random_.below(3) - 1;
    task.queue = kQueues[random_.below(2)];
    task.skipped = [](void* copy, uint64_t) { *static_cast<Step*>(copy)->fate = 's'; };
    CHECK(tm_runtime_submit_task(runtime_, &task, nullptr) == TM_OK);
  }

  Random& random_;
  tm_runtime* runtime_;
  Device& device_;
  std::vector<uint64_t> data_[2] = {std::vector<uint64_t>(kLength), std::vector<uint64_t>(kLength)};
  std::deque<std::vector<uint64_t>> temporaries_;
  std::deque<char> fates_[2];
  std::vector<Step> twins_;
};

void random_programs_end_as_in_order() {
  Random random(1);
  Device device;
  for (int round = 0; round < 24; ++round) {
    const bool captures = round % 4 == 3;
    tm_runtime* runtime = make_runtime(captures ? 1 << 16 : 320 + random.below(2000),
                                       round % 3 ? 0 : 1 + random.below(8), round % 5 == 0,
                                       round % 2 ? 0 : random.below(4));
    TwinProgram program(random, runtime, device);
    for (int part = 0; part < 4; ++part, program.forget_steps()) {
      if (captures) CHECK(tm_runtime_begin_capture(runtime) == TM_OK);
      program.add_steps(random.below(150));
      if (!captures) {
        program.compare(tm_runtime_wait(runtime));
        continue;
      }
      tm_graph* graph;
      CHECK(tm_runtime_end_capture(runtime, &graph) == TM_OK);
      for (int i = 0; i < 3; ++i) program.compare(tm_runtime_replay(runtime, graph));
      tm_graph_destroy(graph);
    }
    CHECK(tm_runtime_destroy(runtime) == TM_OK);
  }
}

void each_queue_has_its_own_workers_and_heeds_priorities() {
  tm_runtime* runtime = make_runtime();
  std::latch started(1), others_ran(3);
  std::vector<int> order;
  submit(runtime, nullptr, [&](const tm_turn& turn) {
    CHECK(turn.worker == 0 && turn.task == 0);
    started.count_down();
    others_ran.wait();
    return TM_DONE;
  });
  started.wait();
  for (const int priority : {0, 5, -2, 9}) {
    submit(
        runtime, nullptr,
        [&order, priority](const tm_turn&) { return order.push_back(priority), TM_DONE; },
        priority);
  }
  std::atomic<int> workers = 0;
  auto meet = [&](const tm_turn& turn) {
    workers |= 1 << turn.worker;
    others_ran.arrive_and_wait();
    return TM_DONE;
  };
  tm_task task = task_of(meet);
  task.queue = "vector";
  for (int i = 0; i < 3; ++i) CHECK(tm_runtime_submit_task(runtime, &task, nullptr) == TM_OK);
  CHECK(tm_runtime_destroy(runtime) == TM_OK);
  CHECK(workers == 7 && order == std::vector{9, 5, 0, -2});
}

void a_failure_is_reported_once_and_spoils_only_what_it_touches() {
  tm_runtime* runtime = make_runtime();
  int x = 0, y = 0;
  const tm_view of_x = tm_bytes(&x, sizeof x), of_y = tm_bytes(&y, sizeof y);
  const auto increment = [](void* number) { ++*static_cast<int*>(number); };
  auto fail = [](const tm_turn&) { return TM_FAILED; };
  tm_task task = task_of(fail, &of_y, &of_x);
  task.name = "load";
  CHECK(tm_runtime_submit_task(runtime, &task, nullptr) == TM_OK);
  CHECK(fails(tm_runtime_wait_view(runtime, &of_x), TM_TASK_FAILED, "task 0 (load) failed"));
  CHECK(tm_runtime_wait_view(runtime, &of_y) == TM_OK);
  CHECK(tm_runtime_submit(runtime, increment, &x, nullptr, 0, &of_x, 1) == TM_OK);
  CHECK(fails(tm_runtime_wait(runtime), TM_TASK_FAILED,
              "(load) failed; in all, 1 failed and 1 skipped"));
  CHECK(tm_runtime_submit(runtime, increment, &x, nullptr, 0, &of_x, 1) == TM_OK);
  CHECK(tm_runtime_wait(runtime) == TM_OK && x == 1);
  submit(runtime, &of_x, fail);
  CHECK(fails(tm_runtime_destroy(runtime), TM_TASK_FAILED, "task 3 failed"));
}

void a_buffer_is_reused_only_after_its_scope_and_its_last_user() {
  tm_runtime* runtime = make_runtime(192);
  tm_scope outer, inner;
  void *kept, *first, *second;
  CHECK(tm_runtime_open_scope(runtime, &outer) == TM_OK &&
        tm_runtime_open_scope(runtime, &inner) == TM_OK);
  CHECK(tm_runtime_alloc(runtime, outer, 1, &kept) == TM_OK && uintptr_t(kept) % 64 == 0);
  CHECK(tm_runtime_alloc(runtime, inner, 128, &first) == TM_OK);
  CHECK(fails(tm_runtime_alloc(runtime, inner, 1, &second), TM_NO_MEMORY, "hold 129") && !second);

  std::latch started(1);
  const tm_view view = tm_bytes(static_cast<char*>(first) + 100, 4);
  const uint64_t user =
      submit(runtime, &view, [&](const tm_turn&) { return started.count_down(), TM_PENDING; });
  const uint64_t next = submit(runtime, &view, [](const tm_turn&) { return TM_DONE; });
  CHECK(tm_runtime_close_scope(runtime, inner) == TM_OK);
  CHECK(fails(tm_runtime_close_scope(runtime, inner), TM_INVALID_ARGUMENT, "is not open"));
  CHECK(fails(tm_runtime_alloc(runtime, inner, 1, &second), TM_INVALID_ARGUMENT, "is not open"));
  CHECK(fails(tm_runtime_alloc(runtime, outer, 0, &second), TM_INVALID_ARGUMENT, "size is 0"));
  CHECK(fails(tm_runtime_alloc(runtime, outer, SIZE_MAX, &second), TM_NO_MEMORY, "no gap"));
  bool completed = false;
  JoiningThread device([&] {
    started.wait();
    CHECK(fails(tm_runtime_complete(runtime, next, TM_DONE), TM_WRONG_STATE, "has not started"));
    CHECK(fails(tm_runtime_complete(runtime, 99, TM_DONE), TM_WRONG_STATE, "task 99"));
    CHECK(fails(tm_runtime_complete(runtime, user, TM_PENDING), TM_INVALID_ARGUMENT, "outcome"));
    completed = true;
    CHECK(tm_runtime_complete(runtime, user, TM_DONE) == TM_OK);
    CHECK(tm_runtime_complete(runtime, user, TM_DONE) == TM_WRONG_STATE);
  });
  CHECK(tm_runtime_alloc(runtime, outer, 8, &second) == TM_OK && second == first && completed);
  device.join();
  CHECK(tm_runtime_destroy(runtime) == TM_OK);
}

void a_graph_keeps_its_buffers_and_its_runtime() {
  tm_runtime *runtime = make_runtime(64), *other = make_runtime();
  tm_graph* graph;
  tm_scope scope;
  void* buffer;
  int runs = 0;
  const tm_view view = tm_bytes(&runs, sizeof runs);
  CHECK(fails(tm_runtime_end_capture(runtime, &graph), TM_WRONG_STATE, "no capture"));
  CHECK(tm_runtime_open_scope(runtime, &scope) == TM_OK);
  CHECK(tm_runtime_alloc(runtime, scope, 64, &buffer) == TM_OK);
  CHECK(tm_runtime_begin_capture(runtime) == TM_OK);
  CHECK(fails(tm_runtime_begin_capture(runtime), TM_WRONG_STATE, "already"));
  for (int i = 0; i < 50; ++i) {
    CHECK(tm_runtime_submit(
              runtime, [](void* n) { ++*static_cast<int*>(n); }, &runs, nullptr, 0, &view, 1) ==
          TM_OK);
  }
  CHECK(fails(tm_runtime_wait(runtime), TM_WRONG_STATE, "during a capture"));
  CHECK(tm_runtime_close_scope(runtime, scope) == TM_OK);
  CHECK(tm_runtime_end_capture(runtime, &graph) == TM_OK && runs == 0);
  for (int i = 1; i <= 20; ++i) CHECK(tm_runtime_replay(runtime, graph) == TM_OK && runs == 50 * i);
  CHECK(fails(tm_runtime_replay(other, graph), TM_INVALID_ARGUMENT, "another runtime"));
  CHECK(tm_runtime_open_scope(runtime, &scope) == TM_OK);
  CHECK(tm_runtime_alloc(runtime, scope, 64, &buffer) == TM_NO_MEMORY);
  tm_graph_destroy(graph);
  CHECK(tm_runtime_alloc(runtime, scope, 64, &buffer) == TM_OK);
  CHECK(tm_runtime_destroy(runtime) == TM_OK && tm_runtime_destroy(other) == TM_OK);
}

void bad_structs_are_named() {
  tm_runtime* runtime;
  tm_queue queues[] = {{sizeof(tm_queue), 1, 0, "a"}, {sizeof(tm_queue), 1, 0, "a"}};
  tm_runtime_config config{0, TM_EXACT, 0, queues, 2, 0, nullptr, false};
  const auto refused = [&](const char* text) {
    return fails(tm_runtime_create_with(&config, &runtime), TM_INVALID_ARGUMENT, text) && !runtime;
  };
  CHECK(refused("config's struct_size is 0"));
  config.struct_size = sizeof config;
  CHECK(refused("two queues are called 'a'"));
  queues[1].name = nullptr;
  CHECK(refused("a queue's name is NULL"));
  config.queue_count = 1;
  config.heap = queues;
  CHECK(refused("heap_size is 0"));

  runtime = make_runtime();
  auto nothing = [](const tm_turn&) { return TM_DONE; };
  struct {
    tm_task task;
    uint64_t later_field;
  } newer{task_of(nothing), 0};
  newer.task.struct_size = sizeof newer;
  CHECK(tm_runtime_submit_task(runtime, &newer.task, nullptr) == TM_OK);
  newer.later_field = 1;
  CHECK(fails(tm_runtime_submit_task(runtime, &newer.task, nullptr), TM_INVALID_ARGUMENT,
              "struct_size"));
  tm_task task = task_of(nothing);
  task.queue = "cube";
  CHECK(fails(tm_runtime_submit_task(runtime, &task, nullptr), TM_INVALID_ARGUMENT,
              "no queue 'cube', only 'matrix', 'vector'"));
  task.function = nullptr;
  CHECK(fails(tm_runtime_submit_task(runtime, &task, nullptr), TM_INVALID_ARGUMENT,
              "function is NULL"));
  CHECK(fails(tm_runtime_save_trace(runtime, "unused"), TM_WRONG_STATE, "without `trace`"));
  CHECK(tm_runtime_destroy(runtime) == TM_OK);
}

}  // namespace

int main() {
  random_programs_end_as_in_order();
  each_queue_has_its_own_workers_and_heeds_priorities();
  a_failure_is_reported_once_and_spoils_only_what_it_touches();
  a_buffer_is_reused_only_after_its_scope_and_its_last_user();
  a_graph_keeps_its_buffers_and_its_runtime();
  bad_structs_are_named();
}
