#include "bindings/runtime/recorder.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>
#include <mutex>

namespace tensormap::bindings {
namespace {

// A description's words are a header that only tells calls apart, and then for each touch: its
// flags, a hash of its name, its allocation, and what its form needs.
constexpr size_t kHeaderWords = 5, kTouchWords = 3;
enum class Form : uint8_t { array, identity, other };  // a layout; two words; nothing

double seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

int64_t word_of(const void* pointer) { return reinterpret_cast<intptr_t>(pointer); }

uint64_t hash_of(std::span<const int64_t> words) {
  uint64_t hash = 0;
  for (const int64_t word : words) hash = std::rotl(hash, 7) + static_cast<uint64_t>(word);
  return (hash ^ hash >> 29) * 0x9E3779B97F4A7C15;
}

int64_t hash_of(const Name& name, const Reach& reach) {
  uint64_t hash = 0;
  for (const Name* step = &name;; step = &reach.names[step->parent]) {
    hash = Footprint::mix(hash + step->index +
                          (step->key.is_valid() ? Digest::of(step->key.ptr()) : 1));
    if (step->parent < 0) return static_cast<int64_t>(hash);
  }
}

size_t length_of(Form form, const int64_t* words) {
  return form == Form::array ? layout_length(words) : form == Form::identity ? 2 : 0;
}

}  // namespace

Recorder::Recorder(size_t limit, nb::object layout_of, nb::object describe_error,
                   nb::object on_full)
    : limit_(limit),
      layout_of_(std::move(layout_of)),
      describe_error_(std::move(describe_error)),
      on_full_(std::move(on_full)) {}

// False if the words leave out some layout, so that equal words need not be an equal call.
bool Recorder::write_touches(const Reach& reach, std::vector<int64_t>& words) {
  bool complete = true;
  PyArrayObject* last_owner = nullptr;  // views of one array often come together
  int64_t last_allocation = 0;
  for (const Touch& touch : reach.touches) {
    PyObject* value = touch.value.ptr();
    PyArrayObject* owner = touch.is_view() ? owner_of(value) : nullptr;
    if (owner && std::exchange(last_owner, owner) != owner)
      last_allocation = allocations_.number(owner);
    const int64_t allocation = owner ? last_allocation
                               : touch.identity == Identity{value}
                                   ? allocations_.number_of_object(value)
                                   : 0;
    const Form form = !touch.is_view()                          ? Form::identity
                      : allocation && PyArray_CheckExact(value) ? Form::array
                                                                : Form::other;
    // Its arrays give the edges. A list made for one call would give false ones, by its address.
    const Mode mode = touch.implied ? Mode::in : touch.mode;
    const size_t at = words.size();
    const size_t axes =
        form == Form::array ? PyArray_NDIM(reinterpret_cast<PyArrayObject*>(value)) : 0;
    words.resize(at + kTouchWords +
                 (form == Form::array ? 3 + 2 * axes : length_of(form, nullptr)));
    int64_t* next = &words[at];
    *next++ = static_cast<int>(form) << 6 | static_cast<int>(touch.reached) << 4 |
              touch.marked << 3 | static_cast<int>(mode);
    *next++ = touch.name.parent < 0 ? word_of(touch.name.key.ptr()) + touch.name.index
                                    : hash_of(touch.name, reach);
    *next++ = allocation;
    if (form == Form::array) write_layout(reinterpret_cast<PyArrayObject*>(value), next);
    if (form == Form::identity)
      next[0] = word_of(touch.identity.object), next[1] = word_of(touch.identity.key);
    complete &= form != Form::other;
  }
  return complete;
}

// Under the lock. `recent` is where a new description for this key belongs.
Recorder::Description* Recorder::find(std::span<const int64_t> key, Description**& recent) {
  const auto matches = [&](const Description* known) {
    if (!known || known->length != key.size()) return false;
    // Word by word: memcmp's wide loads would stall on the stores that made the key.
    for (size_t i = 0; i < key.size(); ++i) {
      if (words_[known->start + i] != key[i]) return false;
    }
    return true;
  };
  if (last_ && matches(last_->next)) return last_->next;
  recent = &recent_[hash_of(key) >> (64 - kRecentBits)];
  return matches(*recent) ? *recent : nullptr;
}

uint32_t Recorder::describe(const Task& task, const Reach& reach) {
  const Call& call = task.held.work->call;
  const bool is_function = PyFunction_Check(call.fn.ptr());
  nb::object name = is_function
                        ? nb::borrow(reinterpret_cast<PyFunctionObject*>(call.fn.ptr())->func_name)
                        : name_of_function(call.fn);
  const CallSite& site = task.held.site;
  const bool native = task.held.work->native != nullptr;
  static thread_local std::vector<int64_t> spare;
  std::vector<int64_t> words = std::move(spare);
  words.assign({PyUnicode_Type.tp_hash(name.ptr()), word_of(site.code.ptr()), site.instruction,
                native, call.priority});
  const bool complete = write_touches(reach, words);

  Description** recent = nullptr;
  std::unique_lock guard(lock_);
  Description* found = complete ? find(words, recent) : nullptr;
  if (!found) {
    guard.unlock();
    Description fresh{std::move(name), site, native, call.priority, 0,
                      words.size(),    {},   0,      nullptr};
    for (size_t at = kHeaderWords; const Touch& touch : reach.touches) {
      const auto form = static_cast<Form>(words[at] >> 6);
      fresh.objects.push_back(reach.spell(touch.name));
      if (form == Form::other) fresh.objects.push_back(layout_of_(touch.value));
      at += kTouchWords + length_of(form, words.data() + at + kTouchWords);
    }
    guard.lock();
    fresh.start = words_.size();
    fresh.index = static_cast<uint32_t>(descriptions_.size());
    words_.insert(words_.end(), words.begin(), words.end());
    found = &descriptions_.emplace_back(std::move(fresh));
    if (recent) *recent = found;
  }
  if (last_) last_->next = found;
  last_ = found;
  spare = std::move(words);
  return found->index;
}

Record& Recorder::add(uint32_t call) {
  Record& record = records_.emplace_back();
  record.call = call;
  if (records_.size() == limit_) full_ = true;
  return record;
}

void Recorder::submitting(Task& task) {
  if (!full_) {
    task.description = describe(task, task.held.work->call.reach);
  } else if (!said_full_.exchange(true)) {
    on_full_();
  }
}

void Recorder::accepted(Task& task) {
  if (full_) return;
  std::lock_guard guard(lock_);
  task.log = &add(task.description);
  task.log->submitted = Clock::now();
  task.log->width = std::max<uint16_t>(task.width, 1);
  for (const Late& late : task.held.work->call.reach.late) {
    if (late.of == Late::Of::future && late.producer.is_valid()) {
      futures_.emplace_back(task.number, Task::of(late.producer).number);
    }
  }
}

void Recorder::add_captured(Task& task, std::span<const uint64_t> futures) {
  const uint32_t call = describe(task, task.held.work->call.reach);
  std::lock_guard guard(lock_);
  for (const uint64_t future : futures) futures_.emplace_back(records_.size(), future);
  add(call).submitted = origin_;
}

void Recorder::gained(Task& task, const Reach& reach) {
  if (!task.log || reach.touches.empty()) return;
  const uint32_t call = describe(task, reach);
  std::lock_guard guard(lock_);
  gains_.emplace_back(task.number, call);
}

void Recorder::started(Task& task, int worker, bool parallel) {
  if (!task.log) return;
  task.log->worker = static_cast<int16_t>(worker);
  task.log->started = Clock::now();
  if (parallel) task.log->cpu = thread_cpu_time();
}

void Recorder::ended(Task& task) {
  Record* record = task.log;
  if (!record) return;
  if (record->cpu >= Duration::zero()) record->cpu = thread_cpu_time() - record->cpu;
  if (record->worker >= 0) record->ended = Clock::now();
  changed_outcome(task);
}

void Recorder::changed_outcome(Task& task) {
  if (!task.log) return;
  task.log->state.store(task.ended, std::memory_order_release);
  if (task.ended == State::failed)
    errors_[nb::int_(task.number)] = describe_error_(task.held.error);
  if (task.ended != State::skipped) return;
  const auto cause = nb::cast<uint64_t>(task.held.failure.attr("number"));
  std::lock_guard guard(lock_);
  causes_.emplace_back(task.number, cause);
}

// (name, (file, line), native, priority, touches), where each touch is (name, mode, marked,
// reached, allocation, layout). That is bytes for an array, and a pair of numbers for an identity.
nb::object Recorder::unpack(const Description& description, const int64_t* words) {
  nb::list touches;
  auto object = description.objects.begin();
  for (const int64_t* at = words + kHeaderWords; at < words + description.length;) {
    const auto form = static_cast<Form>(at[0] >> 6);
    const int64_t* rest = at + kTouchWords;
    const nb::object name = *object++;
    const nb::object layout = form == Form::other ? *object++
                              : form == Form::identity
                                  ? nb::object(nb::make_tuple(rest[0], rest[1]))
                                  : nb::bytes(rest, sizeof *rest * layout_length(rest));
    touches.append(nb::make_tuple(name, name_of(static_cast<Mode>(at[0] & 7)), (at[0] & 8) != 0,
                                  name_of(static_cast<Reached>(at[0] >> 4 & 3)), at[2], layout));
    at = rest + length_of(form, rest);
  }
  return nb::make_tuple(description.name, description.site.location(), description.native,
                        description.priority, touches);
}

size_t Recorder::size() {
  std::lock_guard guard(lock_);
  return records_.size();
}

// (descriptions, records, a layout-only array for each allocation, futures, gains, causes, errors)
nb::tuple Recorder::snapshot() {
  // Entries never move and, but for a record's run, never change.
  std::vector<const Record*> records;
  std::vector<const Description*> descriptions;
  std::unique_lock guard(lock_);
  for (const Record& record : records_) records.push_back(&record);
  for (const Description& description : descriptions_) descriptions.push_back(&description);
  const std::vector<int64_t> words = words_;
  const Pairs futures = futures_, gains = gains_, causes = causes_;
  guard.unlock();

  nb::list calls, runs;
  for (const Description* description : descriptions) {
    calls.append(unpack(*description, &words[description->start]));
  }
  for (const Record* record : records) {
    const State state = record->state.load(std::memory_order_acquire);
    const bool ran = state != State::pending && record->worker >= 0;
    const bool has_cpu = ran && record->cpu >= Duration::zero();
    runs.append(nb::make_tuple(
        record->call, name_of(state), ran ? record->worker : -1,
        seconds(record->submitted - origin_), ran ? seconds(record->started - origin_) : 0.0,
        ran ? seconds(record->ended - origin_) : 0.0,
        has_cpu ? nb::object(nb::float_(seconds(record->cpu))) : nb::none(), nb::none(), nb::none(),
        descriptions[record->call]->priority, record->width));
  }
  return nb::make_tuple(calls, runs, allocations_.owners(), futures, gains, causes,
                        checked(PyDict_Copy(errors_.ptr())));
}

void bind_recorder(nb::module_ module) {
  nb::class_<Recorder>(module, "Recorder")
      .def(nb::init<size_t, nb::object, nb::object, nb::object>())
      .def("__len__", &Recorder::size)
      .def("snapshot", &Recorder::snapshot);
}

}  // namespace tensormap::bindings
