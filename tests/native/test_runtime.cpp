// The scheduler through the C API: random programs against sequential order, and misuse.
#ifndef _WIN32
#include <sys/wait.h>
#include <unistd.h>
#endif

#include <atomic>
#include <barrier>
#include <chrono>
#include <cstring>
#include <random>
#include <thread>
#include <vector>

#include "check.h"
#include "tensormap/tensormap.h"

namespace {

constexpr int64_t kLength = 96;

struct Slice {
  int64_t start, count, stride;  // the stride in bytes
  uint64_t& at(uint64_t* data, int64_t i) const { return data[start + i * stride / 8]; }
  tm_view view(uint64_t* data) const { return tm_array(data + start, 1, &count, &stride, 8); }
};

// Plain reads and writes, so that ThreadSanitizer sees any that the scheduler failed to order.
struct Step {
  uint64_t* data;
  Slice source, target;
  int pause_us;

  static void run(void* argument) {
    const Step& step = *static_cast<Step*>(argument);
    uint64_t sum = 1;
    for (int64_t i = 0; i < step.source.count; ++i) sum = sum * 31 + step.source.at(step.data, i);
    if (step.pause_us) std::this_thread::sleep_for(std::chrono::microseconds(step.pause_us));
    for (int64_t i = 0; i < step.target.count; ++i) (step.target.at(step.data, i) *= 7) += sum;
  }
};

std::vector<Step> random_program(uint64_t* data, unsigned seed, int length) {
  std::mt19937 random(seed);
  const auto slice = [&] {
    const int64_t count = random() % 6, step = 1 + random() % 5;
    const int64_t start = random() % (kLength - count * step);
    return random() % 2 ? Slice{start, count, 8 * step}
                        : Slice{start + count * step, count, -8 * step};
  };
  std::vector<Step> steps;
  for (int i = 0; i < length; ++i)
    steps.push_back({data, slice(), slice(), random() % 400 ? 0 : 700});
  return steps;
}

void check_program(tm_runtime* runtime, unsigned seed, int length) {
  std::vector<uint64_t> expected(kLength, 1), data(kLength, 1);
  for (Step& step : random_program(expected.data(), seed, length)) Step::run(&step);
  std::vector<Step> steps = random_program(data.data(), seed, length);
  for (Step& step : steps) {
    const tm_view read = step.source.view(step.data), write = step.target.view(step.data);
    CHECK(tm_runtime_submit(runtime, Step::run, &step, &read, 1, &write, 1) == TM_OK);
  }
  const tm_view first = tm_bytes(data.data(), 8);
  CHECK(tm_runtime_wait_view(runtime, &first) == TM_OK);
  CHECK(data[0] == expected[0]);
  CHECK(tm_runtime_wait(runtime) == TM_OK);
  CHECK(data == expected);
}

tm_runtime* create(int workers, uint64_t window, uint64_t core_mask = 0) {
  const tm_runtime_options options{workers, TM_EXACT, core_mask, window};
  tm_runtime* runtime = nullptr;
  CHECK(tm_runtime_create(&options, &runtime) == TM_OK);
  return runtime;
}

void random_programs_match_sequential_order() {
  unsigned seed = 0;
  for (const int workers : {1, 2, 8}) {
    for (const uint64_t window : {1, 7, 32, 0}) {
      tm_runtime* runtime = create(workers, window);
      check_program(runtime, ++seed, window == 0 ? 20000 : 1500);
      CHECK(tm_runtime_destroy(runtime) == TM_OK);
    }
  }
}

void several_threads_submit() {
  for (const uint64_t window : {2, 0}) {
    tm_runtime* runtime = create(3, window);
    std::vector<std::thread> threads;
    for (unsigned seed = 0; seed < 4; ++seed)
      threads.emplace_back(check_program, runtime, seed, 1000);
    for (std::thread& thread : threads) thread.join();
    CHECK(tm_runtime_destroy(runtime) == TM_OK);
  }
}

// Empty tasks leave one worker to serve the lane. Tasks that wait for each other must still meet.
void independent_tasks_meet_after_empty_ones() {
  tm_runtime* runtime = create(0, 0, 0xff);
  for (int round = 0; round < 5; ++round) {
    for (int i = 0; i < 30000; ++i) {
      CHECK(tm_runtime_submit(runtime, [](void*) {}, nullptr, nullptr, 0, nullptr, 0) == TM_OK);
    }
    std::barrier<> barrier(8);
    const auto meet = [](void* at) { static_cast<std::barrier<>*>(at)->arrive_and_wait(); };
    for (int64_t i = 0, count = 100, stride = 8; i < 8; ++i) {
      const tm_view column = tm_logical(1, i, 1, &count, &stride, 1);
      CHECK(tm_runtime_submit(runtime, meet, &barrier, nullptr, 0, &column, 1) == TM_OK);
    }
    CHECK(tm_runtime_wait(runtime) == TM_OK);
  }
  CHECK(tm_runtime_destroy(runtime) == TM_OK);
}

void misuse_is_refused() {
  tm_runtime* runtime = nullptr;
  const tm_runtime_options negative{-1, TM_EXACT, 0, 0}, unknown{0, 99, 0, 0};
  CHECK(tm_runtime_create(&negative, &runtime) == TM_INVALID_ARGUMENT);
  CHECK(std::strstr(tm_last_error(), "workers is -1"));
  CHECK(tm_runtime_create(&unknown, &runtime) == TM_INVALID_ARGUMENT);
  CHECK(tm_runtime_create(nullptr, nullptr) == TM_INVALID_ARGUMENT);
  CHECK(tm_runtime_wait(nullptr) == TM_INVALID_ARGUMENT);
  CHECK(tm_runtime_destroy(nullptr) == TM_OK);

  runtime = create(1, 1);
  const auto never = [](void*) { CHECK(false); };
  const tm_view bad = tm_bytes(&runtime, -1);
  CHECK(tm_runtime_submit(runtime, nullptr, nullptr, nullptr, 0, nullptr, 0) ==
        TM_INVALID_ARGUMENT);
  CHECK(tm_runtime_submit(runtime, never, nullptr, nullptr, 1, nullptr, 0) == TM_INVALID_ARGUMENT);
  CHECK(tm_runtime_submit(runtime, never, nullptr, nullptr, 0, &bad, 1) == TM_INVALID_ARGUMENT);
  const auto reenter = [](void* outer) {
    CHECK(tm_runtime_wait(static_cast<tm_runtime*>(outer)) == TM_WRONG_STATE);
    CHECK(tm_runtime_destroy(static_cast<tm_runtime*>(outer)) == TM_WRONG_STATE);
    tm_runtime* inner = create(2, 4);
    check_program(inner, 1, 100);
    CHECK(tm_runtime_destroy(inner) == TM_OK);
  };
  CHECK(tm_runtime_submit(runtime, reenter, runtime, nullptr, 0, nullptr, 0) == TM_OK);
  CHECK(tm_runtime_wait(runtime) == TM_OK);

#ifndef _WIN32  // which has no fork
  const pid_t child = fork();
  if (child == 0) {
    _exit(tm_runtime_wait(runtime) != TM_WRONG_STATE || tm_runtime_destroy(runtime) != TM_OK);
  }
  int status = 1;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
#endif
  CHECK(tm_runtime_destroy(runtime) == TM_OK);
}

}  // namespace

int main() {
  random_programs_match_sequential_order();
  several_threads_submit();
  independent_tasks_meet_after_empty_ones();
  misuse_is_refused();
}
