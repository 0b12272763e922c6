// The map against a model of bytes, and its promises about memory.
#include <cstddef>
#include <cstdlib>
#include <new>

#include "capi/view.h"
#include "map_model.h"
#include "tensormap/tensor.h"

using namespace tensormap;

namespace {

size_t allocations = 0, failing_allocation = SIZE_MAX;

#ifdef _WIN32
void* from_heap(size_t size, size_t alignment) { return _aligned_malloc(size, alignment); }
void release(void* memory) { _aligned_free(memory); }
#else
void* from_heap(size_t size, size_t alignment) {
  void* memory;
  return posix_memalign(&memory, alignment, size) ? nullptr : memory;
}
[[gnu::noinline]] void release(void* memory) { std::free(memory); }
#endif

[[gnu::noinline]] void* allocate(size_t size, size_t alignment) {
  void* const memory = allocations++ == failing_allocation ? nullptr : from_heap(size, alignment);
  if (!memory) throw std::bad_alloc();
  return memory;
}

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
        MapModel model(capacity, method, random.below(2));
        const uint64_t first_task = random.below(2) ? UINT32_MAX - 300 : UINT64_MAX - 3000;
        RandomProgram program(random, model, first_task, window, window == 20 ? 1ll << 32 : 1);
        for (int i = 0; i < (method == TM_EXACT ? 2000 : 400); ++i) program.step();
      }
    }
  }
}

// Streams of tasks whose views grow or shrink step by step, among a few strays, with few finishing.
void crowds_agree_with_the_model() {
  Random random(5);
  constexpr int64_t kSteps = 110, kPitch = 128;
  for (int round = 0; round < 24; ++round) {
    MapModel model(round % 3 ? 0 : 1024, round % 4 == 3 ? 1 + random.below(3) : 0, true);
    uint64_t task = 0;
    for (int64_t k = 1; k < kSteps; ++k) {
      for (int stream = 0; stream <= round % 2; ++stream) {
        const auto block = [&](int64_t row, int64_t rows, int64_t column, int64_t columns) {
          return View{1, (stream * 4 + row) * kPitch + column, columns, {rows}, {kPitch}};
        };
        const int64_t rows = 1 + (round / 2 + stream) % 2, rest = kSteps - k;
        const View line = block(0, rows, k, 1), mirrored = block(0, rows, rest, 1);
        const std::vector<View> programs[][2] = {
            {{}, {block(0, rows, k, rest)}},        {{block(0, rows, 0, kSteps)}, {line}},
            {{block(0, rows, 0, k)}, {line}},       {{block(0, rows, rest + 1, k)}, {mirrored}},
            {{block(0, 1 + k / 40, 0, k)}, {line}}, {{block(0, rows, k / 8, k - k / 8)}, {line}}};
        const auto& [reads, writes] = programs[(round / 4 + stream) % 6];
        model.add_task(++task, reads, writes, random.below(8) == 0);
        if (random.below(12)) continue;
        const View stray =
            block(random.below(3), 1 + random.below(2), random.below(kSteps), 1 + random.below(9));
        const int64_t choice = random.below(4);
        if (choice == 0) model.insert(++task, stray);
        if (choice == 1) model.add_task(++task, {stray}, {});
        if (choice == 2) model.add_task(++task, {}, {stray});
        if (choice == 3) model.finish_from(random.below(task));
        model.users(stray);
      }
    }
  }
}

// Blocks of 8 axes, none of which merge, with 8 steps behind them; for "hbb", of 4 axes.
tm_view deep_view(tm_tensor& t, tm_method method, uintptr_t base) {
  const int32_t ndim = method == TM_HBB ? 4 : 8, reversed[] = {7, 6, 5, 4, 3, 2, 1, 0};
  const int64_t four[] = {4, 4, 4, 4, 4, 4, 4, 4}, two[] = {2, 2, 2, 2, 2, 2, 2, 2},
                three[] = {3, 3, 3, 3, 3, 3, 3, 3}, zero[8] = {};
  CHECK(tm_tensor_init(&t, reinterpret_cast<void*>(base), ndim, four, 1) == TM_OK);
  CHECK(tm_tensor_view(&t, &t, zero, two, three) == TM_OK);
  for (int i = 0; i < 7; ++i) CHECK(tm_tensor_transpose(&t, &t, reversed + 8 - ndim) == TM_OK);
  return tm_view_of(&t);
}

void a_map_in_a_buffer_fills_up_and_never_allocates(size_t capacity, tm_method method) {
  size_t size, count;
  CHECK(tm_map_buffer_size(capacity, method, &size) == TM_OK);
  CHECK(size <= 512 * std::max<size_t>(capacity, 1024));
  std::vector<char> buffer(size + 1);
  const size_t earlier = allocations;
  tm_map* map;
  CHECK(tm_map_create_in(buffer.data() + 1, size, capacity, method, &map) == TM_OK);
  uint64_t task = 0, found[2];
  tm_hazards hazards[2];
  tm_tensor tensor;
  // First each view in a storage of its own, then all in one, and so in trees.
  for (const bool apart : {true, false}) {
    const auto view_for = [&](uint64_t id) {
      tm_view view = deep_view(tensor, method, apart ? 1 : id << 16 | 1);
      if (apart) view.data = nullptr, view.offset = 1, view.storage = id;
      return view;
    };
    for (const uint64_t end = task + capacity; task < end; ++task) {
      const tm_view view = view_for(task);
      CHECK(tm_map_add_task(map, task, nullptr, 0, &view, 1, found, 2, &count) == TM_OK && !count);
    }
    tm_view view = view_for(task);
    CHECK(tm_map_add_task(map, task, &view, 1, nullptr, 0, found, 2, &count) == TM_MAP_FULL);
    CHECK(tm_map_insert(map, &view, task) == TM_MAP_FULL);
    for (uint64_t old = task - capacity, end = task; old < end; ++old, ++task) {
      view = view_for(old);
      CHECK(tm_map_users(map, &view, found, 2, &count) == TM_OK && count == 1 && found[0] == old);
      CHECK(tm_map_add_task_with_hazards(map, task, nullptr, 0, &view, 1, found, hazards, 2,
                                         &count) == TM_OK);
      CHECK(count == 1 && found[0] == old && hazards[0] == TM_WRITE_AFTER_WRITE);
      CHECK(tm_map_finish(map, old) == TM_OK && tm_map_finish(map, task) == TM_OK);
    }
  }
  tm_map_destroy(map);
  CHECK(allocations == earlier);
}

// One task rewrites a full map's every entry through new views, more than the budget foresees.
void a_task_may_replace_a_full_map() {
  constexpr size_t kCapacity = 2000;
  TensorMap map(kCapacity, Method::exact);
  std::vector<TaskId> before;
  for (int64_t task = 0; task < 3; ++task) {
    std::vector<Access> writes;
    for (size_t i = 0; i < kCapacity; ++i) writes.push_back({Footprint({}, 8 * i, 1 + task), true});
    map.add_task(task, writes, before);
    CHECK(before == std::vector<TaskId>(task > 0, task - 1) && map.size() == kCapacity);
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
  for (const size_t capacity : {1, 100, 1023, 1024, 1057, 1807, 5000}) {
    for (const tm_method method : {TM_EXACT, TM_HBB}) {
      a_map_in_a_buffer_fills_up_and_never_allocates(capacity, method);
    }
  }
  crowds_agree_with_the_model();
  a_task_may_replace_a_full_map();
  finished_tasks_leave_at_once();
  random_programs_agree_with_the_model();
  a_fixed_map_never_allocates();
  running_out_of_memory_changes_no_answer();
  memory_stops_growing_when_tasks_retire();
}
