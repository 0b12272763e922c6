#include "bindings/runtime/work.h"

#include <mutex>

#include "bindings/calls/objects.h"

namespace tensormap::bindings {
namespace {

constexpr size_t kMostSpare = 4096, kMostRoom = 16;

TableLock lock;
auto& spare = *new std::vector<Work*>;

// Empty, with its room unless that is large.
template <class Item>
std::vector<Item> emptied(std::vector<Item>& items) {
  items.clear();
  return items.capacity() <= kMostRoom ? std::move(items) : std::vector<Item>();
}

}  // namespace

int Work::traverse(visitproc visit, void* arg) const {
  for (const nb::object* member : {&surroundings.context, &surroundings.managers, &refusal}) {
    Py_VISIT(member->ptr());
  }
  for (const Reach& reach : gained) {
    if (const int stop = reach.traverse(visit, arg)) return stop;
  }
  return call.traverse(visit, arg);
}

[[gnu::flatten]] void RecycleWork::operator()(Work* work) const {
  Reach& reach = work->call.reach;
  auto touches = emptied(reach.touches);
  auto watches = emptied(reach.watches);
  auto names = emptied(reach.names);
  auto charged = emptied(work->charged);
  std::destroy_at(work);
  Reach& fresh = (new (work) Work)->call.reach;
  fresh.touches = std::move(touches);
  fresh.watches = std::move(watches);
  fresh.names = std::move(names);
  work->charged = std::move(charged);

  std::unique_lock guard(lock);
  if (spare.size() < kMostSpare) return spare.push_back(work);
  guard.unlock();
  delete work;
}

WorkPointer new_work() {
  std::lock_guard guard(lock);
  if (spare.empty()) return WorkPointer(new Work);
  WorkPointer work(spare.back());
  spare.pop_back();
  if (!spare.empty()) spare.back()->prefetch();
  work->prefetch_touches();
  return work;
}

}  // namespace tensormap::bindings
