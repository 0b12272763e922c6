#include "capi/map.h"

#include <algorithm>
#include <memory>
#include <string>

#include "capi/error.h"
#include "capi/guard.h"
#include "capi/view.h"

using namespace tensormap;

namespace {

using Kind = TensorMap::Kind;

static_assert(TM_READ_AFTER_WRITE == kReadAfterWrite && TM_WRITE_AFTER_READ == kWriteAfterRead &&
              TM_WRITE_AFTER_WRITE == kWriteAfterWrite);
static_assert(sizeof(tm_map) + alignof(tm_map) <= Budget::kHeaderBytes);

TensorMap& map_of(tm_map* map) { return required(map, "map").map; }

// The caller's array for a result. It is checked first, so that a bad one changes nothing.
template <class T>
class Output {
 public:
  Output(T* values, const char* name, size_t room, size_t* count)
      : values_(room ? &required(values, name) : values, room), count_(required(count, "count")) {}

  void write(std::span<const T> result) const {
    std::copy_n(result.begin(), std::min(result.size(), values_.size()), values_.begin());
    count_ = result.size();
  }

 private:
  std::span<T> values_;
  size_t& count_;
};

// Calls `use` with the view as an access, which takes no memory from the heap.
template <class Use>
[[gnu::always_inline]] inline auto with_access(const TensorMap& map, const tm_view& view,
                                               bool write, Use&& use) {
  Footprint::Room room;
  Access access(strided_of(view), write, &room);
  if (view.steps != 0) read_history(view, map.method(), access.footprint, &room);
  return use(std::span<const Access>(&access, 1));
}

void add_all(TensorMap& map, const tm_view* views, size_t count, bool write, const char* name) {
  if (count) required(views, name);
  for (const tm_view& view : std::span(views, count)) {
    with_access(map, view, write, [&](auto access) { map.add(access[0]); });
  }
}

// Like guarded(), for a body that gives what commit() gave: a full map is no exception.
template <class Body>
tm_status recorded(tm_map* map, Body&& body, const char* operation = __builtin_FUNCTION()) {
  bool full = false;
  const tm_status status = guarded([&] { full = !body(); }, operation);
  if (!full) return status;
  char cause[TensorMap::kRefusalLength];
  capi::set_last_error(operation, {cause, map->map.describe_refusal(cause)});
  return TM_MAP_FULL;
}

bool add_task(TensorMap& map, uint64_t task, Kind kind, const tm_view* reads, size_t read_count,
              const tm_view* writes, size_t write_count) {
  map.begin(task, kind);
  add_all(map, reads, read_count, false, "reads");
  add_all(map, writes, write_count, true, "writes");
  return map.commit();
}

}  // namespace

tm_status tm_map_create(size_t capacity, tm_method method, tm_map** map) {
  return guarded([&] {
    required(map, "map") = nullptr;
    *map = new tm_map{{capacity ? std::optional(capacity) : std::nullopt, method_of(method)}};
  });
}

tm_status tm_map_buffer_size(size_t capacity, tm_method method, size_t* size) {
  return guarded([&] { required(size, "size") = Budget::of(capacity, method_of(method)).bytes; });
}

tm_status tm_map_create_in(void* buffer, size_t size, size_t capacity, tm_method method,
                           tm_map** map) {
  return guarded([&] {
    required(map, "map") = nullptr;
    if (!buffer) refuse_null("buffer");
    if (const size_t needed = Budget::of(capacity, method_of(method)).bytes; size < needed) {
      throw std::invalid_argument("the buffer has " + std::to_string(size) +
                                  " bytes, but a capacity of " + std::to_string(capacity) +
                                  " needs " + std::to_string(needed));
    }
    void* const rest = static_cast<std::byte*>(buffer) + Budget::kHeaderBytes;
    *map = new (std::align(alignof(tm_map), sizeof(tm_map), buffer, size))
        tm_map{{capacity, method_of(method), TensorMap::kLongestChain, rest}};
  });
}

void tm_map_destroy(tm_map* map) {
  if (map && map->map.in_buffer()) return std::destroy_at(map);
  delete map;
}

tm_status tm_map_insert(tm_map* map, const tm_view* view, uint64_t task) {
  return recorded(map, [&] {
    return add_task(map_of(map), task, Kind::producer, nullptr, 0, &required(view, "view"), 1);
  });
}

tm_status tm_map_lookup(tm_map* map, const tm_view* view, uint64_t* task, bool* found) {
  return guarded([&] {
    required(task, "task");
    required(found, "found");
    const auto newest = with_access(map_of(map), required(view, "view"), false,
                                    [&](auto read) { return map->map.lookup(read); });
    *found = newest.has_value();
    if (newest) *task = *newest;
  });
}

tm_status tm_map_lookup_all(tm_map* map, const tm_view* view, uint64_t* tasks, size_t room,
                            size_t* count) {
  return guarded([&] {
    const Output output(tasks, "tasks", room, count);
    output.write(with_access(map_of(map), required(view, "view"), false,
                             [&](auto read) { return map->map.lookup_all(read); }));
  });
}

tm_status tm_map_users(tm_map* map, const tm_view* view, uint64_t* tasks, size_t room,
                       size_t* count) {
  return guarded([&] {
    const Output output(tasks, "tasks", room, count);
    output.write(with_access(map_of(map), required(view, "view"), true,
                             [&](auto access) { return map->map.users(access); }));
  });
}

[[gnu::flatten]] tm_status tm_map_add_task(tm_map* map, uint64_t task, const tm_view* reads,
                                           size_t read_count, const tm_view* writes,
                                           size_t write_count, uint64_t* tasks, size_t room,
                                           size_t* count) {
  return recorded(map, [&] {
    const Output output(tasks, "tasks", room, count);
    const bool fits =
        add_task(map_of(map), task, Kind::task, reads, read_count, writes, write_count);
    if (fits) output.write(map->map.result());
    return fits;
  });
}

tm_status tm_map_add_task_with_hazards(tm_map* map, uint64_t task, const tm_view* reads,
                                       size_t read_count, const tm_view* writes, size_t write_count,
                                       uint64_t* tasks, tm_hazards* hazards, size_t room,
                                       size_t* count) {
  return recorded(map, [&] {
    const Output task_output(tasks, "tasks", room, count);
    const Output hazard_output(hazards, "hazards", room, count);
    if (!add_task(map_of(map), task, Kind::task_with_hazards, reads, read_count, writes,
                  write_count)) {
      return false;
    }
    task_output.write(map->map.result());
    hazard_output.write(map->map.hazards());
    return true;
  });
}

tm_status tm_map_last_result(const tm_map* map, uint64_t* tasks, size_t room, size_t* count) {
  return guarded(
      [&] { Output(tasks, "tasks", room, count).write(required(map, "map").map.result()); });
}

tm_status tm_map_last_hazards(const tm_map* map, tm_hazards* hazards, size_t room, size_t* count) {
  return guarded([&] {
    const TensorMap& own = required(map, "map").map;
    if (own.hazards().size() != own.result().size()) {
      throw std::logic_error("the last result is not from tm_map_add_task_with_hazards");
    }
    Output(hazards, "hazards", room, count).write(own.hazards());
  });
}

tm_status tm_map_finish(tm_map* map, uint64_t task) {
  return guarded([&] {
    map_of(map).check_known(task);
    map->map.finish(task);
  });
}

tm_status tm_map_retire(tm_map* map, uint64_t last_task_alive) {
  return guarded([&] { map_of(map).retire(last_task_alive); });
}

tm_status tm_map_cleanup(tm_map* map) {
  return guarded([&] { map_of(map).cleanup(); });
}

tm_status tm_map_get_stats(tm_map* map, tm_map_stats* stats) {
  return guarded([&] {
    const MapStats counts = map_of(map).stats();
    const auto by = [&](Tier tier) { return counts.answers[static_cast<size_t>(tier)]; };
    required(stats, "stats") = {counts.live,         counts.memory,     counts.searches,
                                counts.candidates(), by(Tier::bounds),  by(Tier::history),
                                by(Tier::dense),     by(Tier::lattice), by(Tier::search),
                                by(Tier::budget)};
  });
}
