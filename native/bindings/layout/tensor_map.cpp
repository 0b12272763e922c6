#include "bindings/layout/tensor_map.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <functional>
#include <mutex>

#include "bindings/layout/arguments.h"
#include "bindings/layout/views.h"

namespace tensormap::bindings {
namespace {

std::vector<Access> accesses_of(nb::handle view, bool write) {
  std::vector<Access> accesses;
  if (!append_accesses(view.ptr(), write, accesses).is_view) refuse_non_view(view);
  return accesses;
}

// `views` is an iterable of views, or one view: iterating over that would give its rows.
void append_all(nb::handle views, bool write, std::vector<Access>& out) {
  const auto append = [&](nb::handle view) {
    if (!append_accesses(view.ptr(), write, out).is_view) refuse_non_view(view);
  };
  if (PyTuple_CheckExact(views.ptr())) {
    for (nb::handle view : nb::borrow<nb::tuple>(views)) append(view);
  } else if (PyList_CheckExact(views.ptr())) {
    for (nb::handle view : nb::tuple(views)) append(view);  // a copy, which no one can change
  } else if (!append_accesses(views.ptr(), write, out).is_view) {
    if (!nb::isinstance<nb::iterable>(views)) refuse_non_view(views);
    for (nb::handle view : views) append(view);
  }
}

// Arguments are converted before the lock is taken and results after it is dropped. No Python code
// runs under it, so it cannot deadlock with the GIL or the collector.
class SharedMap {
 public:
  SharedMap(std::optional<size_t> capacity, Method method) : map_(capacity, method) {}

  template <class Body>
  auto locked(Body&& body) {
    const std::lock_guard lock(mutex_);
    return std::invoke(body, map_);
  }

 private:
  std::mutex mutex_;
  TensorMap map_;
};

void init(SharedMap* self, nb::handle capacity, nb::handle method) {
  named("TensorMap", [&] {
    std::optional<size_t> entries;
    if (!capacity.is_none()) entries = to_unsigned(capacity, "capacity");
    try {
      new (self) SharedMap(entries, to_method(method));
    } catch (const std::bad_alloc&) {
      if (!entries) throw;
      PyErr_Format(PyExc_MemoryError,
                   "TensorMap: no memory for a capacity of %zu; with None the map grows as needed",
                   *entries);
      throw nb::python_error();
    }
  });
}

void insert(SharedMap& self, nb::handle view, nb::handle task) {
  named("TensorMap.insert", [&] {
    const auto writes = accesses_of(view, true);
    const TaskId id = to_unsigned(task, "task id");
    self.locked([&](TensorMap& map) { map.insert(id, writes); });
  });
}

std::optional<TaskId> lookup(SharedMap& self, nb::handle view) {
  return named("TensorMap.lookup", [&] {
    const auto reads = accesses_of(view, false);
    return self.locked([&](TensorMap& map) { return map.lookup(reads); });
  });
}

// The tasks that `query` gives for one view.
template <class Query>
std::vector<TaskId> tasks_of(SharedMap& self, nb::handle view, Query query) {
  const auto accesses = accesses_of(view, false);
  return self.locked([&](TensorMap& map) {
    const auto tasks = query(map, accesses);
    return std::vector(tasks.begin(), tasks.end());
  });
}

std::vector<TaskId> lookup_all(SharedMap& self, nb::handle view) {
  return named("TensorMap.lookup_all", [&] {
    return tasks_of(self, view, [](TensorMap& map, auto& reads) { return map.lookup_all(reads); });
  });
}

std::vector<TaskId> users(SharedMap& self, nb::handle view) {
  return named("TensorMap.users",
               [&] { return tasks_of(self, view, std::mem_fn(&TensorMap::users)); });
}

std::vector<Access> accesses_of(nb::handle reads, nb::handle writes) {
  std::vector<Access> accesses;
  accesses.reserve(6);
  append_all(reads, false, accesses);
  append_all(writes, true, accesses);
  return accesses;
}

std::vector<TaskId> add_task(SharedMap& self, nb::handle task, nb::handle reads,
                             nb::handle writes) {
  return named("TensorMap.add_task", [&] {
    const TaskId id = to_unsigned(task, "task id");
    const auto accesses = accesses_of(reads, writes);
    std::vector<TaskId> before;
    before.reserve(16);
    self.locked([&](TensorMap& map) { map.add_task(id, accesses, before); });
    return before;
  });
}

nb::tuple names_of(Hazards hazards) {
  nb::list names;
  if (hazards & kReadAfterWrite) names.append("read after write");
  if (hazards & kWriteAfterRead) names.append("write after read");
  if (hazards & kWriteAfterWrite) names.append("write after write");
  return nb::tuple(names);
}

nb::dict add_task_with_hazards(SharedMap& self, nb::handle task, nb::handle reads,
                               nb::handle writes) {
  return named("TensorMap.add_task_with_hazards", [&] {
    const TaskId id = to_unsigned(task, "task id");
    const auto accesses = accesses_of(reads, writes);
    const auto [before, hazards] = self.locked([&](TensorMap& map) {
      map.add_task_with_hazards(id, accesses);
      return std::pair(std::vector(map.result().begin(), map.result().end()),
                       std::vector(map.hazards().begin(), map.hazards().end()));
    });
    nb::dict edges;
    for (size_t i = 0; i < before.size(); ++i) edges[nb::cast(before[i])] = names_of(hazards[i]);
    return edges;
  });
}

void finish(SharedMap& self, nb::handle task) {
  named("TensorMap.finish", [&] {
    const TaskId id = to_unsigned(task, "task id");
    self.locked([&](TensorMap& map) {
      map.check_known(id);
      map.finish(id);
    });
  });
}

void retire(SharedMap& self, nb::handle last_task_alive) {
  named("TensorMap.retire", [&] {
    const TaskId id = to_unsigned(last_task_alive, "task id");
    self.locked([&](TensorMap& map) { map.retire(id); });
  });
}

}  // namespace

nb::dict stats_to_python(const MapStats& stats) {
  nb::dict result;
  result["live"] = stats.live;
  result["memory"] = stats.memory;
  result["searches"] = stats.searches;
  result["candidates"] = stats.candidates();
  for (Tier tier : {Tier::bounds, Tier::history, Tier::dense, Tier::lattice, Tier::search}) {
    result[(std::string("by_") + name_of(tier)).c_str()] = stats.answers[static_cast<size_t>(tier)];
  }
  result["budget_overruns"] = stats.budget_overruns();
  return result;
}

void bind_tensor_map(nb::module_ module) {
  using namespace nb::literals;
  nb::exception<MapFull>(module, "MapFullError", PyExc_RuntimeError);
  nb::class_<SharedMap>(module, "TensorMap")
      .def("__init__", init, "capacity"_a = nb::none(), "method"_a.none() = "exact")
      .def("insert", insert, "view"_a.none(), "task"_a.none(),
           "Record `task` as a producer of `view`. It orders nothing and drops nothing.")
      .def("lookup", lookup, "view"_a.none(),
           "The newest live producer that overlaps `view`, or None.")
      .def("lookup_all", lookup_all, "view"_a.none(),
           "Every live producer that overlaps `view`, newest first, once each.")
      .def("add_task", add_task, "task"_a.none(), "reads"_a.none() = nb::tuple(),
           "writes"_a.none() = nb::tuple(),
           "Record a task's accesses and return the live tasks that it must follow, ascending.\n\n"
           "Each is a real conflict, and every other conflict is ordered before one of them.\n"
           "Entries that the task's writes cover are dropped.")
      .def("add_task_with_hazards", add_task_with_hazards, "task"_a.none(),
           "reads"_a.none() = nb::tuple(), "writes"_a.none() = nb::tuple(),
           "As `add_task`, but return a dict from each task to follow to a tuple of the reasons:\n"
           "\"read after write\", \"write after read\" and \"write after write\".")
      .def("users", users, "view"_a.none(),
           "The live tasks that read or write `view`, ascending; if none, its memory is free.\n\n"
           "A task whose access a later write covered is left out: that writer finishes after it.")
      .def("finish", finish, "task"_a.none(),
           "Free one task's entries. Tasks may finish in any order that honours their edges.")
      .def("retire", retire, "last_task_alive"_a.none(),
           "Declare the tasks below `last_task_alive` dead from now on, in constant time.")
      .def(
          "cleanup", [](SharedMap& self) { self.locked(&TensorMap::cleanup); },
          "Free dead entries now, and what the map remembers of their views.")
      .def(
          "stats", [](SharedMap& self) { return stats_to_python(self.locked(&TensorMap::stats)); },
          "Counts of live entries, bytes, searches, overlap tests by tier and budget overruns.")
      .def(
          "__len__", [](SharedMap& self) { return self.locked(&TensorMap::size); },
          "The number of live entries.")
      .def_prop_ro(
          "capacity", [](SharedMap& self) { return self.locked(&TensorMap::capacity); },
          "The most live entries that the map can hold, or None if it grows.")
      .def_prop_ro(
          "method", [](SharedMap& self) { return name_of(self.locked(&TensorMap::method)); },
          "The name of the overlap test.");
}

}  // namespace tensormap::bindings
