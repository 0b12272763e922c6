// The map against a model of bytes, and its promises about memory.
#include <cstddef>
#include <cstdlib>
#include <new>

#include "capi/view.h"
#include "map_model.h"

using namespace tensormap;

namespace {

size_t allocations = 0, failing_allocation = SIZE_MAX;

[[gnu::noinline]] void* allocate(size_t size, size_t alignment) {
  void* memory;
  if (allocations++ == failing_allocation || posix_memalign(&memory, alignment, size)) {
    throw std::bad_alloc();
  }
  return memory;
}

[[gnu::noinline]] void release(void* memory) { std::free(memory); }

}  // namespace

void* operator new(size_t size) { return allocate(size, alignof(std::max_align_t)); }
void* operator new(size_t size, std::align_val_t to) { return allocate(size, size_t(to)); }
void operator delete(void* memory) noexcept { release(memory); }
void operator delete(void* memory, size_t) noexcept { release(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { release(memory); }
void operator delete(void* memory, size_t, std::align_val_t) noexcept { release(memory); }

namespace {

void random_programs_agree_with_the_model() {
  Random random(1);
  for (const tm_method method : {TM_EXACT, TM_BBOX, TM_HBB, TM_GCD}) {
    for (const size_t capacity : {0, 3, 40, 300}) {
      for (const uint64_t window : {2, 20, 150}) {
        MapModel model(capacity, method);
        const uint64_t first_task = random.below(2) ? UINT32_MAX - 300 : UINT64_MAX - 3000;
        RandomProgram program(random, model, first_task, window, window == 20 ? 1ll << 32 : 1);
        for (int i = 0; i < (method == TM_EXACT ? 2000 : 400); ++i) program.step();
      }
    }
  }
}

std::vector<Access> any_accesses(Random& random) {
  std::vector<Access> accesses;
  for (int64_t left = 1 + random.below(3); left > 0; --left) {
    View view = any_slice(random);
    view.storage = random.below(8) ? 0 : random.below(500);
    accesses.push_back({footprint_of(view.c()), random.below(2) == 0});
  }
  return accesses;
}

void a_fixed_map_never_allocates() {
  Random random(2);
  TensorMap map(500, Method::exact);
  std::vector<TaskId> before(500);
  for (TaskId task = 160; task < 8000; ++task) {
    const std::vector<Access> accesses = any_accesses(random);
    const size_t earlier = allocations;
    map.retire(task - 160);
    map.add_task(task, accesses, before);
    map.lookup_all(accesses, before);
    CHECK(allocations == earlier);
  }
}

// Each allocation of each call fails in turn. The answers must be those of a map that was spared.
void running_out_of_memory_changes_no_answer() {
  Random random(3);
  TensorMap map(std::nullopt, Method::exact), spared(std::nullopt, Method::exact);
  int failures = 0;
  for (TaskId task = 0; task < 1500; ++task) {
    const std::vector<Access> accesses = any_accesses(random);
    std::vector<TaskId> before, expected;
    spared.conflicts(accesses, before);
    spared.add_task(task, accesses, expected);
    if (accesses.size() == 1) CHECK(before == expected);
    for (size_t successes = 0; failing_allocation = allocations + successes++, true; ++failures) {
      try {
        map.add_task(task, accesses, before);
        break;
      } catch (const std::bad_alloc&) {
      }
    }
    failing_allocation = SIZE_MAX;
    CHECK(before == expected && map.size() == spared.size());
  }
  CHECK(failures > 20);
}

void memory_stops_growing_when_tasks_retire() {
  TensorMap map(std::nullopt, Method::exact);
  std::vector<TaskId> before;
  size_t settled = 0;
  for (int64_t task = 100; task < 400'000; ++task) {
    const Access accesses[] = {{Footprint({}, 8 * task - 8, 8), false},
                               {Footprint({}, 8 * task, 8), true}};
    map.retire(task - 100);
    map.add_task(task, accesses, before);
    CHECK(before == std::vector<TaskId>(task > 100, task - 1));
    if (task == 300'000) settled = map.stats().memory;
  }
  CHECK(map.stats().memory == settled);
}

// Readers of one range, each with a write of its own, finish at random behind a straggler.
void finished_tasks_leave_at_once() {
  Random random(4);
  TensorMap map(512, Method::exact);
  const Access shared{Footprint({}, 0, 8), true};
  std::vector<TaskId> live, before;
  for (int64_t task = 0; task < 20'000; ++task) {
    const Access accesses[] = {{shared.footprint, false}, {Footprint({}, 8 + 8 * task, 8), true}};
    map.add_task(task, accesses, before);
    live.push_back(task);
    while (live.size() > 1 && random.below(250) < static_cast<int64_t>(live.size()) - 1) {
      const auto done = live.begin() + 1 + random.below(live.size() - 1);
      map.finish(*done);
      live.erase(done);
    }
    if (task % 7 == 0) map.conflicts({&shared, 1}, before);
    CHECK((task % 7 ? before.empty() : before == live) && map.size() == 2 * live.size());
  }
}

}  // namespace

int main() {
  finished_tasks_leave_at_once();
  random_programs_agree_with_the_model();
  a_fixed_map_never_allocates();
  running_out_of_memory_changes_no_answer();
  memory_stops_growing_when_tasks_retire();
}
