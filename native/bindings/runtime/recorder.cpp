#include "bindings/runtime/recorder.h"

#include <algorithm>
#include <bit>
#include <mutex>
#include <span>

#include "bindings/runtime/foreign.h"

namespace tensormap::bindings {
namespace {

double seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

uint64_t hash_of(std::span<const int64_t> words) {
  uint64_t hash = 0;
  for (const int64_t word : words) hash = std::rotl(hash, 7) + static_cast<uint64_t>(word);
  return (hash ^ hash >> 29) * 0x9E3779B97F4A7C15;
}

nb::bytes as_bytes(const int64_t* layout) {
  return nb::bytes(layout, sizeof *layout * layout_length(layout));
}

constexpr size_t kHeaderWords = 5;  // only tell calls apart; each array's words follow them

}  // namespace

void Record::begin(int worker_index, bool measure_cpu) {
  worker = static_cast<int16_t>(worker_index);
  started = Clock::now();
  if (measure_cpu) cpu = thread_cpu_time();
}

void Record::end(State final_state) {
  if (cpu >= Duration::zero()) cpu = thread_cpu_time() - cpu;
  if (worker >= 0) ended = Clock::now();
  state.store(final_state, std::memory_order_release);
}

bool Recorder::can_describe(const Call& call) {
  // Words cannot say that an array is a file's.
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(call.args.ptr()); ++i) {
    PyObject* value = PyTuple_GET_ITEM(call.args.ptr(), i);
    if (call.modes.mode(i) != Mode::none && !owner_of(value)) return false;
  }
  return true;
}

uint32_t Recorder::describe(const Task& task, nb::handle general) {
  const Call& call = task.held.call;
  nb::handle callee = general.is_none() ? call.fn.ptr() : general.ptr(), name = Py_None;
  if (PyFunction_Check(callee.ptr())) {  // its closure may hold arrays
    const auto* function = reinterpret_cast<PyFunctionObject*>(callee.ptr());
    callee = function->func_code;
    name = function->func_name;
  }
  const CallSite& site = task.held.site;
  int64_t words[kHeaderWords + Modes::kMost * (2 + kLongestLayout)];
  int64_t* end = words;
  const auto put = [&](nb::handle object) { *end++ = reinterpret_cast<intptr_t>(object.ptr()); };
  put(callee), put(name), put(call.kwnames), put(site.code);
  *end++ = site.instruction;
  PyArrayObject* owner = nullptr;  // views of one array often come together
  int64_t allocation = 0;
  const Py_ssize_t count = general.is_none() ? PyTuple_GET_SIZE(call.args.ptr()) : 0;
  for (Py_ssize_t i = 0; i < count; ++i) {
    if (call.modes.mode(i) == Mode::none) continue;
    PyObject* array = PyTuple_GET_ITEM(call.args.ptr(), i);
    *end++ =
        count << 16 | i << 8 | call.modes.marked(i) << 2 | static_cast<int>(call.modes.mode(i));
    if (PyArrayObject* next = owner_of(array); next != owner) {
      owner = next;
      allocation = allocations_.number(array);
    }
    *end++ = allocation;
    end = write_layout(reinterpret_cast<PyArrayObject*>(array), end);
  }

  const std::span<const int64_t> key(words, end);
  std::lock_guard guard(lock_);
  const auto matches = [&](const Description* known) {
    if (!known || known->length != key.size()) return false;
    // Word by word: memcmp's wide loads would stall on the stores above.
    for (size_t i = 0; i < key.size(); ++i) {
      if (words_[known->start + i] != key[i]) return false;
    }
    return true;
  };
  if (last_ && matches(last_->next)) return (last_ = last_->next)->index;
  Description*& recent = recent_[hash_of(key) >> (64 - kRecentBits)];
  if (!matches(recent)) {
    descriptions_.push_back({nb::borrow(callee), nb::borrow(name), call.kwnames, site,
                             words_.size(), key.size(), static_cast<uint32_t>(descriptions_.size()),
                             nullptr});
    words_.insert(words_.end(), key.begin(), key.end());
    recent = &descriptions_.back();
  }
  if (last_) last_->next = recent;
  return (last_ = recent)->index;
}

nb::tuple Recorder::note(nb::handle view) {
  const int64_t allocation = allocations_.number(view.ptr());
  if (!allocation || !PyArray_CheckExact(view.ptr())) return nb::make_tuple(allocation, nb::none());
  int64_t layout[kLongestLayout];
  write_layout(reinterpret_cast<PyArrayObject*>(view.ptr()), layout);
  return nb::make_tuple(allocation, as_bytes(layout));
}

Record* Recorder::add(uint32_t call, Instant now) {
  if (full()) return nullptr;
  std::lock_guard guard(lock_);
  Record& record = records_.emplace_back();
  record.call = call;
  record.submitted = now;
  if (records_.size() == limit_) full_ = true;
  return &record;
}

// (callee, name, (file, line), native, arrays), where each array is
// (position or keyword, mode, marked, allocation, layout as bytes).
nb::object Recorder::unpack(const Description& description, const int64_t* words) {
  const size_t keywords = description.kwnames.is_valid() ? nb::len(description.kwnames) : 0;
  nb::list arrays;
  for (size_t at = kHeaderWords; at < description.length; at += 2 + layout_length(words + at + 2)) {
    const size_t position = words[at] >> 8 & 0xFF, positional = (words[at] >> 16) - keywords;
    const nb::object key = position < positional
                               ? nb::object(nb::int_(position))
                               : nb::object(description.kwnames[position - positional]);
    arrays.append(nb::make_tuple(key, name_of(static_cast<Mode>(words[at] & 3)),
                                 (words[at] & 4) != 0, words[at + 1], as_bytes(words + at + 2)));
  }
  return nb::make_tuple(description.callee, description.name, description.site.location(),
                        is_foreign(description.callee.ptr()), arrays);
}

nb::tuple Recorder::snapshot() {
  // Entries never move and, but for a record's run, never change.
  std::vector<const Record*> records;
  std::vector<const Description*> descriptions;
  std::unique_lock guard(lock_);
  for (const Record& record : records_) records.push_back(&record);
  for (const Description& description : descriptions_) descriptions.push_back(&description);
  const std::vector<int64_t> words = words_;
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
        has_cpu ? nb::object(nb::float_(seconds(record->cpu))) : nb::none()));
  }
  return nb::make_tuple(calls, runs, allocations_.owners());
}

void bind_recorder(nb::module_ module) {
  nb::class_<Recorder>(module, "Recorder")
      .def(nb::init<size_t>())
      .def_prop_ro("full", &Recorder::full)
      .def("note", &Recorder::note)
      .def("snapshot", &Recorder::snapshot);
}

}  // namespace tensormap::bindings
