// Accesses that are known only once an earlier task has run: what its result holds, and what it
// stored in an object. The later task is the *consumer* and the earlier its *producer*. The
// scheduler keeps the order meanwhile (scheduler/late_accesses.h); this file tells it who is whose
// consumer, and what each gains.
//
// A consumer may join while its producer is ending. The two meet like this:
//  1. The consumer marks the producer as joined, unless that is sealed. If it is sealed, its result
//     is final and its other consumers have theirs, so the consumer reads the result itself.
//  2. A producer that nobody has joined seals itself, and is done.
//  3. Otherwise it works out its consumers' gains and offers them to the scheduler, which refuses
//     if a consumer has been added meanwhile. It repeats that until it succeeds, and then seals.
//  4. A consumer that comes after the scheduler took the gains is refused as stale, and starts
//     over.
#include <algorithm>

#include "bindings/calls/writers.h"
#include "bindings/runtime/engine.h"

namespace tensormap::bindings {
namespace {

bool may_write(const Late& late) {
  return late.context.mode != Mode::in || late.of == Late::Of::variables ||
         late.of == Late::Of::stated;
}

// Whether a second look found nothing that the first had not. Both walk in the same order.
bool is_subsequence(const Reach& second, const Reach& first) {
  auto known = first.touches.begin();
  for (const Touch& touch : second.touches) {
    known = std::find_if(known, first.touches.end(), [&](const Touch& other) {
      return other.value.is(touch.value) && other.identity == touch.identity &&
             other.writes() >= touch.writes();
    });
    if (known == first.touches.end()) return false;
  }
  return true;
}

// The scheduler holds back no reader of an object without arrays. That would make a chain of all
// the producers that share a list of file names.
bool writes_a_constant(const Reach& gained, const Reach& producer) {
  if (!gained.writes_objects) return false;
  for (const Touch& read : producer.touches) {
    if (read.is_view() || read.writes() || !read.constant) continue;
    for (const Touch& touch : gained.touches) {
      if (touch.identity == read.identity && touch.writes()) return true;
    }
  }
  return false;
}

}  // namespace

// Turns the late entries of `reach` into sources, or into accesses where they are known by now.
// False if a task that the walk saw as an object's writer has ended since.
bool Engine::find_sources(Task& task, Reach& reach, Walker& walker, Needs& needs) {
  const size_t arguments = reach.late.size();  // futures inside results are just values
  for (size_t i = 0; i < reach.late.size(); ++i) {
    const Late& late = reach.late[i];
    if (late.of == Late::Of::future) {
      if (i < arguments) look_at_future(task, reach, i, walker, needs);
      continue;
    }
    Task& producer = Task::of(late.producer);
    if (!producer.try_join()) return false;
    needs.sources.push_back({producer.id, may_write(late)});
    needs.links.push_back(
        {&producer, {nb::borrow(task.object()), nullptr, static_cast<uint32_t>(i)}});
  }
  return true;
}

void Engine::look_at_future(Task& task, Reach& reach, size_t index, Walker& walker, Needs& needs) {
  const Late late = reach.late[index];  // a copy: the list grows
  if (!Task::is(late.value.ptr()) || Task::of(late.value).engine_serial != serial) {
    const nb::object found = runtime_hooks.outside_result(late.value, late.context.passed);
    return walker.visit_late(late, late.name, found.ptr());
  }
  Task& producer = Task::of(late.value);
  if (&producer == &task) return;
  reach.late[index].producer = late.value;
  // A native call's outputs are known when it is made. A replay's tasks are over, and never sealed.
  if (producer.lane == Lane::native || !producer.linked || !producer.try_join()) {
    if (!producer.finished() || producer.state == State::cancelled) {
      needs.after.push_back(producer.last_id);
    }
    if (const nb::object result = producer.result(); result.is_valid()) {
      walker.visit_late(late, late.name, result.ptr());
    }
    return;
  }
  if (producer.last_id != producer.id) needs.after.push_back(producer.last_id);
  needs.sources.push_back({producer.id, may_write(late)});

  // The result may be an object that a task between the two stores its own arrays in.
  ConsumerLink link{nb::borrow(task.object()), nullptr, static_cast<uint32_t>(index)};
  {
    nb::ft_object_guard guard(producer.object());
    const Work* work = producer.held.work.get();  // if it is gone, the scheduler says stale
    for (const Touch& touch :
         work ? std::span(work->call.reach.touches) : std::span<const Touch>()) {
      if (touch.is_view()) continue;
      const std::optional<TaskId> writer = writers::newest_id(touch.identity, serial);
      if (writer > producer.id) link.provisional.push_back(*writer);
    }
    std::lock_guard live(live_lock_);
    const TaskId writer = work ? work->last_writing_consumer : kNoTask;
    if (writer != kNoTask) link.provisional.push_back(writer);
  }
  for (const TaskId writer : link.provisional) needs.sources.push_back({writer, may_write(late)});
  needs.links.emplace_back(&producer, std::move(link));
}

void Engine::add_writers(Task& task, const Reach& reach) {
  if (!reach.writes_objects) return;
  for (const Touch& touch : reach.touches) {
    if (!touch.is_view() && touch.writes()) {
      writers::add(touch.identity, {serial, task.id, task.object()});
    }
  }
}

// The producer's run has ended, and nobody has seen its result yet.
void Engine::tell_consumers(Task& producer) {
  Work& work = *producer.held.work;
  work.for_each_reach([&](const Reach& reach) {
    if (!reach.writes_objects || !producer.linked) return;
    for (const Touch& touch : reach.touches) {
      if (!touch.is_view() && touch.writes()) writers::remove(touch.identity, producer.object());
    }
  });
  auto nobody = Task::Joining::open;
  if (producer.joining.compare_exchange_strong(nobody, Task::Joining::sealed)) return;

  std::vector<ConsumerLink> links;
  std::vector<Gain> gains;
  for (bool resolved = false; !resolved;) {
    live_lock_.lock();
    std::ranges::move(work.consumers, std::back_inserter(links));
    work.consumers.clear();
    live_lock_.unlock();
    // In order, since one consumer may be the next one's source.
    const auto by_id = [](const ConsumerLink& link) { return Task::of(link.task).id; };
    if (!std::ranges::is_sorted(links, {}, by_id)) std::ranges::stable_sort(links, {}, by_id);
    gains.clear();
    bool current = true;
    for (const ConsumerLink& link : links) {
      if (gains.empty() || gains.back().consumer != by_id(link)) gains.push_back({by_id(link)});
      if (!(current = gain(producer, link, gains.back()))) break;
    }
    resolved = current && scheduler().resolve(producer.id, gains);
  }
  std::lock_guard guard(live_lock_);  // `gain` joins and adds its link under this lock
  producer.joining = Task::Joining::sealed;
}

// Adds to `gain` what one late entry leads to now. False if it met a writer that has just ended.
bool Engine::gain(Task& producer, const ConsumerLink& link, Gain& gain) {
  Task& consumer = Task::of(link.task);
  Work& work = *consumer.held.work;
  const Late& late = link.reach->late[link.late];
  gain.dropped.insert(gain.dropped.end(), link.provisional.begin(), link.provisional.end());
  const nb::object result = producer.held.result;
  if (late.of == Late::Of::future && (!result.is_valid() || is_inert(result.ptr()))) return true;

  std::list<Reach> fresh(1);
  Reach& reach = fresh.front();
  const size_t known = gain.accesses.size();
  const nb::object error = exception_of([&] {
    Call call;  // other producers may be walking for the same consumer
    call.hints = work.call.hints;
    call.stated = work.call.stated;
    call.fn = work.call.fn, call.args = work.call.args, call.kwnames = work.call.kwnames;
    Walker walker(call, reach, gain.accesses,
                  {.runtime = serial, .before = consumer.id, .first = &work.call.reach});
    const bool is_root = late.name.parent < 0;
    walker.visit_late(late, is_root ? late.name : Name{link.reach->spell(late.name)}, result.ptr());
    walker.finish();
    if (late.of != Late::Of::future && is_subsequence(reach, *link.reach)) {
      reach.touches.clear();
      reach.writes_objects = false;
      gain.accesses.resize(known);
    }
    if (reach.limit != Reach::Limit::none) {
      runtime_hooks.limit_met(link.task, limit_to_python(reach), true);
    }
    const bool doubtful =
        link.unguarded || writes_a_constant(reach, producer.held.work->call.reach);
    if (doubtful && !reach.touches.empty() && submitted() > consumer.number + 1) {
      runtime_hooks.unordered(link.task, touches_to_python(reach), touches_to_python(*link.reach),
                              nb::handle(producer.object()), link.unguarded);
    }
    for (Observer* observer : observers_) observer->gained(consumer, reach);
  });
  add_writers(consumer, reach);
  memory_.charge(consumer, reach);

  bool current = true;
  nb::object kept = error;
  std::lock_guard guard(live_lock_);
  if (!work.refusal.is_valid()) std::swap(work.refusal, kept);
  for (size_t i = 0; i < reach.late.size(); ++i) {
    const Late& more = reach.late[i];
    if (more.of == Late::Of::future) continue;
    Task& writer = Task::of(more.producer);
    if (!(current = writer.try_join())) break;
    gain.added.push_back({writer.id, may_write(more)});
    const bool guarded = std::ranges::count(link.provisional, writer.id) > 0;
    writer.held.work->consumers.push_back(
        {link.task, &reach, static_cast<uint32_t>(i), {}, !guarded});
  }
  work.gained.splice(work.gained.end(), fresh);
  return current;
}

}  // namespace tensormap::bindings
