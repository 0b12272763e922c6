#include "capi/runtime/trace.h"

#include <iomanip>
#include <locale>
#include <ostream>

namespace tensormap::capi {
namespace {

struct Quoted {
  std::string_view text;
};

std::ostream& operator<<(std::ostream& out, Quoted quoted) {
  out << '"';
  for (const unsigned char c : quoted.text) {
    if (c < 0x20 || c == '"' || c == '\\') {
      out << "\\u00" << c / 16 << "0123456789abcdef"[c % 16];
    } else {
      out << c;
    }
  }
  return out << '"';
}

double microseconds(Duration time) {
  return std::chrono::duration<double, std::micro>(time).count();
}

}  // namespace

template <class Change>
void Trace::update(TaskId task, Change&& change) noexcept {
  const std::lock_guard guard(lock_);
  try {
    if (task >= tasks_.size()) tasks_.resize(task + 1);
    change(tasks_[task]);
  } catch (const std::bad_alloc&) {
    incomplete_ = true;
  }
}

void Trace::add_edges(TaskId task, std::span<const TaskId> before) noexcept {
  update(task, [&](Task& record) { record.before.assign(before.begin(), before.end()); });
}

void Trace::add_task(TaskId task, std::string_view name, const Run& run, Ending ending) noexcept {
  const Instant end = run.pending ? Clock::now() : run.stop;
  update(task, [&](Task& record) {
    record.name = name.empty() ? "task" : name;
    record.run = run;
    record.end = end;
    record.ending = ending;
  });
}

void Trace::write_task(std::ostream& out, TaskId id, size_t& arrows) const {
  // Thread 0 is the kernel's idle thread to Perfetto, so it is left out.
  const auto event = [&](const char* phase, const Run& run, Instant at) -> std::ostream& {
    return out << ",\n{\"ph\":\"" << phase << R"(","pid":1,"tid":)" << run.worker + 1
               << ",\"ts\":" << microseconds(at - origin_);
  };
  constexpr const char* kEndings[] = {"", "done", "failed", "skipped"};
  const Task& task = tasks_[id];
  const Run& run = task.run;
  event("X", run, run.start) << ",\"dur\":" << microseconds(run.stop - run.start)
                             << R"(,"cat":"task","name":)" << Quoted{task.name}
                             << R"(,"args":{"task":)" << id << R"(,"status":")"
                             << kEndings[static_cast<int>(task.ending)] << "\"}}";
  if (run.pending) {
    for (const auto& [phase, at] : {std::pair("b", run.stop), std::pair("e", task.end)}) {
      event(phase, run, at) << R"(,"cat":"pending","name":)" << Quoted{task.name}
                            << ",\"id\":" << id << '}';
    }
  }
  for (const TaskId earlier : task.before) {
    if (tasks_[earlier].ending == Ending::none) continue;
    ++arrows;
    // An arrow's end binds to the task around it, and the middle is safe from rounding.
    for (const auto& [phase, end] : {std::pair("s", tasks_[earlier].run), std::pair("f", run)}) {
      event(phase, end, end.start + (end.stop - end.start) / 2)
          << R"(,"cat":"edge","name":"edge","bp":"e","id":)" << arrows << '}';
    }
  }
}

void Trace::write(std::ostream& out, std::span<const std::string> worker_names) {
  const std::lock_guard guard(lock_);
  if (incomplete_) throw std::bad_alloc();
  out.imbue(std::locale::classic());
  out << std::fixed << std::setprecision(3) << R"({"displayTimeUnit":"ns","traceEvents":[)" << '\n'
      << R"({"ph":"M","name":"process_name","pid":1,"args":{"name":"tensormap"}})";
  for (size_t worker = 0; worker < worker_names.size(); ++worker) {
    out << ",\n"
        << R"({"ph":"M","name":"thread_name","pid":1,"tid":)" << worker + 1 << R"(,"args":{"name":)"
        << Quoted{worker_names[worker]} << "}}";
  }
  size_t arrows = 0;
  for (TaskId id = 0; id < tasks_.size(); ++id) {
    if (tasks_[id].ending != Ending::none) write_task(out, id, arrows);
  }
  out << "\n]}\n";
}

}  // namespace tensormap::capi
