#include "bindings/runtime/spoiled_memory.h"

#include <mutex>

#include "bindings/layout/read_view.h"
#include "bindings/runtime/allocations.h"

namespace tensormap::bindings {

void SpoiledMemory::follow(const Reach& reach, Scheduler& scheduler) {
  const void* last = nullptr;
  for (const Touch& touch : reach.touches) {
    PyArrayObject* array = touch.is_view() ? owner_of(touch.value.ptr()) : nullptr;
    PyObject* object = array ? reinterpret_cast<PyObject*>(array) : touch.value.ptr();
    if (std::exchange(last, object) == object) continue;
    std::unique_lock guard(lock_);
    if (entries_.contains(object)) continue;
    guard.unlock();

    Entry entry{nb::borrow(object), {}};
    if (array) entry.bytes = Footprint(strided_of(array));
    if (touch.identity == Identity{object}) entry.bytes = touch.identity.footprint();
    const bool can_be_freed = !entry.bytes.empty();
    const bool is_weak = can_be_freed && PyType_SUPPORTS_WEAKREFS(Py_TYPE(object));
    if (is_weak) {
      const auto on_death = [this, object, &scheduler](nb::handle) { forget(object, scheduler); };
      entry.held = nb::weakref(nb::handle(object), nb::cpp_function(on_death));
    }
    guard.lock();
    entries_.try_emplace(object, entry);
    if (can_be_freed && !is_weak) held_lately_.push_back(object);
    guard.unlock();
  }
}

void SpoiledMemory::forget(const void* key, Scheduler& scheduler) {
  std::unique_lock guard(lock_);
  const Table::node_type entry = entries_.extract(key);
  guard.unlock();
  if (entry && !scheduler.forked()) scheduler.forget(entry.mapped().bytes);
}

void SpoiledMemory::drop_unused(Scheduler& scheduler) {
  std::unique_lock guard(lock_);
  const std::vector<const void*> keys = std::exchange(held_lately_, {});
  for (const void* key : keys) {  // outer containers come first, and free the inner
    const auto found = entries_.find(key);
    if (found == entries_.end() || found->second.held.ptr() != key) continue;
    if (Py_REFCNT(found->second.held.ptr()) > 1) continue;
    guard.unlock();
    forget(key, scheduler);
    guard.lock();
  }
}

void SpoiledMemory::clear(Scheduler& scheduler) {
  Table dropped;
  std::lock_guard guard(lock_);
  // A task spoils first and is followed after, so nothing that is still spoiled can be lost here.
  if (!scheduler.has_failures()) dropped.swap(entries_);
}

}  // namespace tensormap::bindings
