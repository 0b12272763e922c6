#include "bindings/fused/batch.h"

#include <cfenv>
#include <thread>

#include "kernels/fused/pool.h"
#include "kernels/fused/reduction.h"
#include "kernels/fused/stages.h"

namespace tensormap::fused::python {
namespace {

// A batch is long enough for a band to pass through many statements, and short enough for Ctrl-C.
constexpr size_t kMostStatements = 128;
constexpr int64_t kMostWork = 6'000'000'000;
// In a row with no large statement. Small ones are dearer in a batch than as written.
constexpr int kMostIterations = 8;
constexpr int64_t kWorkOfRecording = 70'000;  // one statement, beyond what NumPy spends on a call
constexpr int64_t kNegligibleBytes = 32 << 10;

// In the order of NumPy's bits for them.
constexpr int kExceptions[] = {FE_DIVBYZERO, FE_OVERFLOW, FE_UNDERFLOW, FE_INVALID};

// Python before 3.14 ends a daemon thread that asks for the GIL during shutdown by unwinding its
// stack, which would release our references without the GIL. It stays here instead.
void take_gil(PyThreadState* thread) {
  struct Trap {
    bool passed = false;
    ~Trap() {
      while (!passed) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  } trap;
  PyEval_RestoreThread(thread);
  trap.passed = true;
}

void run_without_gil(std::span<const Statement> statements, int workers,
                     std::vector<TileRecord>* records) {
  std::exception_ptr failure;
  PyThreadState* const thread = PyEval_SaveThread();
  try {
    run_batch(statements, workers, records);
    // A reduction of everything gives a number, so nothing was recorded after it.
    if (statements.back().band_axis() < 0) join_parts(statements.back());
  } catch (...) {
    failure = std::current_exception();
  }
  take_gil(thread);
  if (failure) std::rethrow_exception(failure);
}

// A statement that has begun two batches in a row to no gain begins no more at that size. One
// proves little, since the workers may have been asleep.
void learn(const Plan& first, int64_t size, bool paid) {
  if (!first.operation->lost.exchange(!paid, std::memory_order_relaxed) || paid) return;
  first.operation->refuse_size(size);
  for (const Origin& origin : first.origins) origin.operation->refuse_size(size);
}

struct Warning {
  Origin origin;
  int raised;
};

std::vector<Warning> find_warnings(std::span<const std::unique_ptr<Plan>> plans) {
  std::vector<Warning> warnings;
  for (const auto& plan : plans) {
    const auto note = [&](const Origin& origin, int raised) {
      const auto same = [&](const Warning& known) {
        return known.origin.sequence == origin.sequence;
      };
      auto found = std::ranges::find_if(warnings, same);
      if (found == warnings.end()) found = warnings.insert(found, {origin, 0});
      found->raised |= raised;
    };
    const Program& program = plan->program;
    for (const Step& step : program.steps) {
      if (step.raised && step.origin >= 0) note(plan->origins[step.origin], step.raised);
    }
    if (program.raised_by_reduction) note(plan->origins.back(), program.raised_by_reduction);
  }
  std::ranges::sort(warnings, {}, [](const Warning& warning) { return warning.origin.sequence; });
  return warnings;
}

void report(std::span<const TileRecord> records, std::span<const std::unique_ptr<Plan>> plans,
            int workers) {
  nb::list tiles;
  for (const TileRecord& record : records) {
    const Statement& statement = *record.statement;
    const int axis = statement.band_axis();
    Shape band = statement.shape;
    if (axis >= 0) band.extents[axis] = record.last - record.first;
    const auto describe = [&](const Operand& operand) {
      nb::list shape, strides;
      for (int i = 0; i < band.ndim; ++i) shape.append(band[i]), strides.append(operand.strides[i]);
      const int64_t offset = axis >= 0 ? record.first * operand.strides[axis] : 0;
      return nb::make_tuple(reinterpret_cast<intptr_t>(operand.data) + offset, nb::tuple(shape),
                            nb::tuple(strides), operand.itemsize);
    };
    nb::list reads, writes;
    for (const Operand& source : statement.sources) reads.append(describe(source));
    if (axis >= 0) writes.append(describe(statement.target));
    tiles.append(nb::make_tuple(plans[statement.tag]->operation->place, record.worker, record.start,
                                record.end, reads, writes));
  }
  hooks.record(tiles, workers);
}

}  // namespace

Batch& Batch::create() {
  struct Owner {
    Batch batch;
    ~Owner() { current_ = nullptr; }
  };
  thread_local Owner owner;
  return *(current_ = &owner.batch);
}

void Batch::add_root(Node* node) {
  node->sequence = next_sequence();
  roots_.push_back(node);
}

Conditions Batch::conditions(bool foreign) {
  if (!empty() && !foreign) return *conditions_;
  const nb::tuple answer = nb::borrow<nb::tuple>(hooks.conditions(foreign));
  const auto flag = [&](int index) { return answer[index].ptr() == Py_True; };
  conditions_ = {0, flag(1), flag(2), flag(3), flag(4)};
  const int bits = nb::cast<int>(answer[0]);
  for (int bit = 0; bit < 4; ++bit) conditions_->watched |= bits >> bit & 1 ? kExceptions[bit] : 0;
  return *conditions_;
}

bool Batch::will_write(PyArrayObject* array) const {
  const Bounds bounds = bounds_of(array);
  return std::ranges::any_of(
      held_, [&](const Held& held) { return held.written && held.written->meets(bounds); });
}

nb::object Batch::allocate(const Layout& layout) {
  int64_t dead = 0;
  for (const Held& held : held_) {
    if (Py_REFCNT(held.owner.ptr()) != 1) continue;
    PyArrayObject* const array = as_array(held.owner);
    if (!owns_memory(held.owner.ptr())) {
      dead += kNegligibleBytes + 1;
    } else if (!refuse_target(array) && !has_weak_references(array) && layout_of(array) == layout) {
      return held.owner;
    } else {
      dead += size_of(array) * PyArray_ITEMSIZE(array);
    }
  }
  if (dead > kNegligibleBytes) run();
  std::array<npy_intp, kMostAxes> shape, strides;
  std::ranges::copy(layout.shape.extents, shape.begin());
  std::ranges::copy(layout.strides, strides.begin());
  return checked(PyArray_NewFromDescr(&PyArray_Type, PyArray_DescrFromType(layout.type),
                                      layout.shape.ndim, shape.data(), strides.data(), nullptr, 0,
                                      nullptr));
}

void Batch::hold(PyArrayObject* array, bool written) {
  PyObject* const owner = owner_of(array);
  auto held = std::ranges::find(held_, owner, [](const Held& known) { return known.owner.ptr(); });
  if (held == held_.end()) held = held_.insert(held, {nb::borrow(owner), {}});
  if (!written) return;
  if (!held->written) held->written = bounds_of(array);
  held->written->include(bounds_of(array));
  // Memory that is not NumPy's may be seen by another process, or at another address.
  urgent_ |= !owns_memory(owner);
}

void Batch::add(std::unique_ptr<Plan> plan, Statement statement) {
  statement.tag = static_cast<int>(plans_.size());
  work_ += statement.work();
  const int64_t pass = kWorkOfCall + statement.shape.size() * statement.target.itemsize;
  saved_ += (plan->passes - 1) * pass - kWorkOfRecording;
  if (statement.shape.size() >= thresholds.elements) iterations_ = 0;
  urgent_ |= conditions_->immediate || conditions_->strict || plan->operation->immediate;
  const int workers = plan->operation->workers;
  if (empty()) pending.fetch_add(1, std::memory_order_relaxed);
  plans_.push_back(std::move(plan));
  append_statement(std::move(statement), workers, statements_);
  recorded.fetch_add(1, std::memory_order_relaxed);
}

void Batch::run_if_due() {
  if (urgent_ || plans_.size() >= kMostStatements || work_ >= kMostWork) run();
}

void Batch::note_iteration() {
  if (++iterations_ >= kMostIterations) run();
}

void Batch::run() { run(false); }
bool Batch::run_checked() { return run(true); }

bool Batch::run(bool checked) {
  if (empty()) return true;
  // From here on the batch is empty, for whatever a warning or a finalizer calls.
  const std::vector<Held> held = std::exchange(held_, {});
  const std::vector<std::unique_ptr<Plan>> plans = std::exchange(plans_, {});
  const std::vector<Statement> statements = std::exchange(statements_, {});
  const Conditions conditions = *conditions_;
  const int workers = plans.front()->operation->workers;
  const bool alone = workers == 1 || conditions.serial || !would_share(work_);
  // Whether it paid shows only now, since it depends on what followed its first statement.
  const bool paid = !alone || saved_ >= thresholds.statement_work || is_large(work_);
  learn(*plans.front(), statements.front().shape.size(), paid);
  pending.fetch_sub(1, std::memory_order_relaxed);
  work_ = saved_ = iterations_ = 0;
  urgent_ = false;

  std::vector<TileRecord> records;
  run_without_gil(statements, alone ? 1 : workers, conditions.recorded ? &records : nullptr);
  const std::vector<Warning> warnings = find_warnings(plans);
  if (checked && (plans.back()->program.doubtful || (conditions.strict && !warnings.empty()))) {
    return false;
  }
  for (const Warning& warning : warnings) {
    int bits = 0;
    for (int bit = 0; bit < 4; ++bit) bits |= warning.raised & kExceptions[bit] ? 1 << bit : 0;
    hooks.warn(warning.origin.operation->place, warning.origin.name, bits);
  }
  if (conditions.recorded) report(records, plans, workers);
  return true;
}

bool supervise_foreign_loops(void (*tile)(void*), void* context) {
  const PyGILState_STATE state = PyGILState_Ensure();
  PyThreadState* const thread = PyEval_SaveThread();
  tile(context);
  take_gil(thread);
  const bool failed = PyErr_Occurred();
  PyErr_Clear();
  PyGILState_Release(state);
  return !failed;
}

}  // namespace tensormap::fused::python
