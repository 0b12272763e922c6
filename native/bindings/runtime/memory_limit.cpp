#include "bindings/runtime/memory_limit.h"

#include <algorithm>
#include <mutex>

#include "bindings/runtime/hooks.h"
#include "bindings/runtime/host.h"
#include "platform/pages.h"

namespace tensormap::bindings {
namespace {

constexpr uint64_t kLeastTrim = 1 << 20;

// The object whose death frees a view's memory, and that memory's size.
std::pair<PyObject*, uint64_t> memory_of(const Touch& touch) {
  PyObject* view = touch.value.ptr();
  if (!PyArray_Check(view)) return {view, touch.extent};
  auto* array = reinterpret_cast<PyArrayObject*>(view);
  for (PyObject* base; (base = PyArray_BASE(array)) && PyArray_Check(base);) {
    array = reinterpret_cast<PyArrayObject*>(base);
  }
  uint64_t bytes = PyArray_ITEMSIZE(array);
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis) {
    if (PyArray_STRIDE(array, axis)) bytes *= PyArray_DIM(array, axis);
  }
  return {reinterpret_cast<PyObject*>(array), bytes};
}

// What an array or a memoryview that owns no memory has it from, or null.
PyObject* lender_of(PyObject* object) {
  if (PyArray_Check(object)) return PyArray_BASE(reinterpret_cast<PyArrayObject*>(object));
  return PyMemoryView_Check(object) ? PyMemoryView_GET_BASE(object) : nullptr;
}

// The torch tensor that this one is a view of, or null. The view keeps it alive.
PyObject* base_tensor_of(PyObject* object) {
  static PyObject* const name = interned("_base");
  if (PyArray_Check(object) || !nb::hasattr(object, "_use_count")) return nullptr;
  const nb::object base = nb::getattr(object, name, nb::none());
  return base.is_none() ? nullptr : base.ptr();
}

Py_ssize_t references_to(PyObject* object) {
#ifdef Py_GIL_DISABLED
  // A reference that one thread has dropped counts until the object's own thread has been told.
  const Py_ssize_t shared = _Py_atomic_load_ssize_relaxed(&object->ob_ref_shared);
  if ((shared & _Py_REF_SHARED_FLAG_MASK) == _Py_REF_QUEUED) return Py_REFCNT(object) - 1;
#endif
  return Py_REFCNT(object);
}

// Releases the task's work, and returns the size of those among `owners` that die with it.
uint64_t bytes_freed_with_work(Task& task, std::vector<PyObject*> owners) {
  std::ranges::sort(owners);
  // Taken through the views, since one that was given other memory has let its first owner die.
  std::vector<std::pair<nb::object, uint64_t>> held(owners.size());
  task.held.work->for_each_reach([&](const Reach& reach) {
    for (const Touch& touch : reach.touches) {
      if (owners.empty() || !touch.is_view()) continue;
      const auto [owner, bytes] = memory_of(touch);
      const auto found = std::ranges::lower_bound(owners, owner);
      if (found == owners.end() || *found != owner) continue;
      held[found - owners.begin()] = {nb::borrow(owner), bytes};
    }
  });
  task.release_work();
  uint64_t total = 0;
  for (const auto& [owner, bytes] : held) {
#ifdef Py_GIL_DISABLED
    total += bytes;  // any may die, once the thread that made the arguments has freed those
#else
    if (owner.is_valid() && references_to(owner.ptr()) == 1) total += bytes;
#endif
  }
  return total;
}

class Census {
 public:
  // Counts the references of an object that is the tasks' alone, and of all that this makes so.
  void count_from(nb::handle root) {
    for (open_.push_back(root.ptr()); !open_.empty();) {
      PyObject* object = open_.back();
      open_.pop_back();
      if (PyArray_Check(object)) {
        if (PyObject* base = PyArray_BASE(reinterpret_cast<PyArrayObject*>(object)))
          count(base, this);
      } else if (PyObject_IS_GC(object)) {
        nb::ft_object_guard guard(object);
        Py_TYPE(object)->tp_traverse(object, count, this);
      }
    }
  }

  bool is_alone(PyObject* object) const {
    const auto found = counts_.find(object);
    return found != counts_.end() && found->second.alone;
  }

  // Those of `owners` whose memory is freed with the tasks. For a view of a tensor or a mapped file
  // that the program holds, it is not.
  std::vector<PyObject*> freed_with_tasks(const std::vector<PyObject*>& owners) const {
    std::vector<PyObject*> freed;
    std::unordered_map<PyObject*, std::vector<PyObject*>> views;  // by base, which torch holds
    for (PyObject* owner : owners) {
      if (PyObject* base = base_tensor_of(owner)) {
        views[base].push_back(owner);
      } else if (PyObject* lender = lender_of(owner);
                 !lender || (is_alone(lender) && !nb::hasattr(lender, "madvise"))) {
        freed.push_back(owner);
      }
    }
    for (const auto& [base, group] : views) {
      const auto found = counts_.find(base);
      const Py_ssize_t references = found == counts_.end() ? 0 : found->second.references + 1;
      if (nb::cast<bool>(
              runtime_hooks.only_holders_of_base(nb::handle(group[0]), group.size(), references))) {
        freed.insert(freed.end(), group.begin(), group.end());
      }
    }
    return freed;
  }

 private:
  struct Count {
    nb::object held;
    Py_ssize_t references = 0;
    bool alone = false;
  };

  static int count(PyObject* object, void* argument) {
    auto& self = *static_cast<Census*>(argument);
    // A live task is a root, and is counted from once.
    if (!PyArray_Check(object) && (is_scalar(object) || PyType_Check(object))) return 0;
    if (Task::is(object) && !Task::of(object).finished()) return 0;
    Count& count = self.counts_[object];
    if (!count.held.is_valid()) count.held = nb::borrow(object);
    if (!count.alone && ++count.references == references_to(object) - 1) {
      count.alone = true;
      self.open_.push_back(object);
    }
    return 0;
  }

  std::unordered_map<PyObject*, Count> counts_;
  std::vector<PyObject*> open_;
};

}  // namespace

void MemoryLimit::set_limit(uint64_t bytes, size_t window) {
  limit_ = bytes - bytes / 4;  // the rest is for memory that is freed and not yet given back
  smallest_ = bytes / 16 / window;
}

void MemoryLimit::add(Task& task, PyObject* owner, uint64_t bytes, bool alone) {
  std::vector<PyObject*>& charged = task.held.work->charged;
  std::lock_guard guard(lock_);
  if (!charged.empty() && charged.back() == owner) return;
  charged.push_back(owner);
  if (entries_.try_emplace(owner, Entry{bytes, 0, alone}).first->second.users++ > 0) return;
  touched_ += bytes;
  (alone ? alone_ : added_) += bytes;
}

void MemoryLimit::charge(Task& task, const Reach& reach) {
  uint64_t total = 0;
  const PyObject* last_base = nullptr;  // views of one array often come together
  for (const Touch& touch : reach.touches) {
    if (!touch.is_view()) continue;
    PyObject* view = touch.value.ptr();
    const PyObject* base =
        PyArray_CheckExact(view) ? PyArray_BASE(reinterpret_cast<PyArrayObject*>(view)) : nullptr;
    if (std::exchange(last_base, base) == base && base) continue;
    const auto [owner, bytes] = memory_of(touch);
    if (bytes <= smallest_) continue;
    add(task, owner, bytes, false);
    total += bytes;
  }
  if (&reach != &task.held.work->call.reach && total) last_result_ = total;
}

void MemoryLimit::release(Task& task) {
  std::vector<PyObject*>& charged = task.held.work->charged;
  if (charged.empty()) return task.release_work();
  std::vector<PyObject*> unused;  // by tasks; the program may hold them
  std::unique_lock guard(lock_);
  for (PyObject* owner : charged) {
    const auto found = entries_.find(owner);
    if (--found->second.users > 0) continue;
    const uint64_t bytes = found->second.bytes;
    touched_ -= bytes;
    if (found->second.alone) {
      alone_ -= bytes, freed_ += bytes;
    } else {
      unused.push_back(owner);
    }
    entries_.erase(found);
  }
  charged.clear();
  guard.unlock();
  freed_ += bytes_freed_with_work(task, std::move(unused));
  ++releases_;
  if (has_waiter_) released_.notify();
}

uint64_t MemoryLimit::new_bytes(const Task& task) {
  uint64_t total = 0;
  std::lock_guard guard(lock_);
  for (const Touch& touch : task.held.work->call.reach.touches) {
    if (!touch.is_view()) continue;
    const auto [owner, bytes] = memory_of(touch);
    if (bytes > smallest_ && !entries_.contains(owner)) total += bytes;
  }
  return total;
}

bool MemoryLimit::is_over(uint64_t more, const Tasks& live) {
  if (!exceeds(more) && added_ > limit_ / 32 && touched_ + std::min(more, limit_ / 2) > limit_) {
    take_census(live);
  }
  if (freed_ > std::max(limit_ / 16, kLeastTrim) && touched_ + freed_ + more > limit_) {
    freed_ = 0;
    platform::trim_heap();
  }
  return exceeds(more);
}

void MemoryLimit::take_census(const Tasks& live) {
  added_ = 0;
  Census census;
  const std::vector<nb::object> tasks = live();
  for (const nb::object& task : tasks) {
    if (!Task::of(task).finished()) census.count_from(task);
  }
  std::vector<PyObject*> alone;
  std::unique_lock guard(lock_);
  for (const auto& [owner, entry] : entries_) {
    if (census.is_alone(owner)) alone.push_back(owner);
  }
  guard.unlock();
  alone = census.freed_with_tasks(alone);
  guard.lock();
  for (PyObject* owner : alone) {
    const auto found = entries_.find(owner);
    if (found != entries_.end() && !std::exchange(found->second.alone, true))
      alone_ += found->second.bytes;
  }
  guard.unlock();
}

void MemoryLimit::wait_for_release(Duration timeout) {
  const uint64_t seen = releases_;
  const Instant start = Clock::now();
  has_waiter_ = true;
  without_gil([&] { released_.wait(timeout, [&] { return releases_ != seen || alone_ == 0; }); });
  has_waiter_ = false;
  if (!has_parked_) waited_ += (Clock::now() - start).count();
}

void MemoryLimit::start_producing(Task& task) {
  task.producing = true;
  ++producing_;
  // A reduction's private array is as large as its target.
  for (const Touch& touch : task.held.work->call.reach.touches) {
    if (touch.mode != Mode::reduce) continue;
    const auto bytes = nb::cast<uint64_t>(touch.value.attr("nbytes"));
    if (bytes > smallest_)
      add(task, reinterpret_cast<PyObject*>(const_cast<Touch*>(&touch)), bytes, true);
  }
}

void MemoryLimit::stop_producing(Task& task) {
  if (std::exchange(task.producing, false)) --producing_;
}

void MemoryLimit::park(TaskId task) {
  std::lock_guard guard(lock_);
  if (parked_.empty()) parked_since_ = Clock::now();
  parked_.insert(task);
  has_parked_ = true;
}

std::optional<TaskId> MemoryLimit::next_to_resume(TaskId needed) {
  std::lock_guard guard(lock_);
  if (parked_.empty() || (*parked_.begin() > needed && exceeds(expected_bytes())))
    return std::nullopt;
  const TaskId task = parked_.extract(parked_.begin()).value();
  has_parked_ = !parked_.empty();
  if (parked_.empty()) waited_ += (Clock::now() - parked_since_).count();
  return task;
}

}  // namespace tensormap::bindings
