#include "bindings/calls/writers.h"

#include <algorithm>
#include <atomic>
#include <list>
#include <mutex>
#include <ranges>
#include <unordered_map>

#include "bindings/calls/objects.h"

namespace tensormap::bindings::writers {
namespace {

TableLock lock;
std::atomic<bool> any{false};
// Each list is ascending within a runtime. Writers mostly join at its back and leave at its front.
std::unordered_map<Identity, std::list<Writer>> table;

}  // namespace

void add(const Identity& object, const Writer& writer) {
  std::lock_guard guard(lock);
  std::list<Writer>& writers = table[object];
  const auto earlier = std::find_if(writers.rbegin(), writers.rend(), [&](const Writer& other) {
    return other.runtime == writer.runtime && other.id <= writer.id;
  });
  writers.insert(earlier.base(), writer);
  any.store(true, std::memory_order_relaxed);
}

void remove(const Identity& object, PyObject* task) {
  std::lock_guard guard(lock);
  const auto found = table.find(object);
  if (found == table.end()) return;
  std::list<Writer>& writers = found->second;
  if (const auto at = std::ranges::find(writers, task, &Writer::task); at != writers.end()) {
    writers.erase(at);
  }
  if (writers.empty()) table.erase(found);
  any.store(!table.empty(), std::memory_order_release);
}

nb::object newest(const Identity& object, uint64_t runtime, TaskId before) {
  if (!any.load(std::memory_order_acquire)) return {};
  std::lock_guard guard(lock);
  const auto found = table.find(object);
  if (found == table.end()) return {};
  const std::list<Writer>& writers = found->second;
  const auto earlier = [&](const Writer& writer) {
    return writer.runtime == runtime && writer.id < before;
  };
  if (earlier(writers.back())) return nb::borrow(writers.back().task);
  // A task that asks after its submission is about to run, so few are ahead of it.
  PyObject* task = nullptr;
  for (const Writer& writer : writers) {
    if (writer.runtime == runtime && writer.id >= before) break;
    if (earlier(writer)) task = writer.task;
  }
  return nb::borrow(task);
}

std::optional<TaskId> newest_id(const Identity& object, uint64_t runtime) {
  if (!any.load(std::memory_order_acquire)) return std::nullopt;
  std::lock_guard guard(lock);
  const auto found = table.find(object);
  if (found == table.end() || found->second.back().runtime != runtime) return std::nullopt;
  return found->second.back().id;
}

void bind(nb::module_ module) {
  module.def("being_written", [](nb::handle object) {
    std::lock_guard guard(lock);
    return table.contains({object.ptr()});
  });
}

}  // namespace tensormap::bindings::writers
