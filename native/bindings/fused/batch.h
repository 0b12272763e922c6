// The work that a thread has put off: nodes that nothing has consumed, and recorded statements.
//
// Nothing starts until `run`, which returns when all is done. So a signal handler or a finalizer
// that comes in between finds every array as it was after some earlier statement. Rewritten code
// calls `settle` (store.h) before anything else that could look at an array.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "bindings/fused/node.h"
#include "kernels/fused/statement.h"

namespace tensormap::fused::python {

// The thread's surroundings, which only code that we do not fuse can change.
struct Conditions {
  int watched;     // floating-point exceptions that are not ignored, as FE_* bits
  bool strict;     // one of them would raise, or call the user
  bool immediate;  // a debugger may look at any line
  bool serial;     // inside a task, or the loops depend on this thread
  bool recorded;
};

// Who answers for the floating-point exceptions of some steps.
struct Origin {
  Operation* operation;
  const char* name;
  uint64_t sequence;
};

struct Plan {
  Program program;
  std::vector<Origin> origins;  // the last one answers for the reduction too
  Operation* operation = nullptr;
  int passes = 1;  // that NumPy would make over its elements
};

inline constexpr int64_t kWorkOfCall =
    20'000;  // what NumPy spends on an operation before it starts

class Batch {
 public:
  static Batch& current() { return current_ ? *current_ : create(); }
  // Whether this thread has put nothing off.
  static bool idle() { return !current_ || (current_->roots_.empty() && current_->empty()); }

  // Counts the statements recorded by all threads.
  static inline std::atomic<uint64_t> recorded{0};
  // Counts the threads whose batch is not empty.
  static inline std::atomic<int> pending{0};

  void add_root(Node* node);
  void remove_root(Node* node) { std::erase(roots_, node); }
  Node* oldest_root() const { return roots_.empty() ? nullptr : roots_.front(); }
  uint64_t next_sequence() { return ++sequence_; }

  bool empty() const { return plans_.empty(); }
  // Whether running it now loses less than recording operations on small arrays would cost.
  bool is_light() const { return work_ < 4 * thresholds.parallel_work; }
  // With `foreign`, for a statement that may call SciPy's loops.
  Conditions conditions(bool foreign);
  bool will_write(PyArrayObject* array) const;

  // An array whose contents are undefined. It is one that only this batch still refers to, if such
  // a one fits, so that no more memory is in use than under NumPy.
  nb::object allocate(const Layout& layout);
  // Keeps the memory alive until the batch has run.
  void hold(PyArrayObject* array, bool written);
  void add(std::unique_ptr<Plan> plan, Statement statement);
  // Runs the batch if it is long enough, or must not wait.
  void run_if_due();
  // The same, for a loop that goes on without recording anything large.
  void note_iteration();

  void run();
  // For a batch of one statement. False, with no warning given, if NumPy must do it again.
  bool run_checked();

 private:
  struct Held {
    nb::object owner;
    std::optional<Bounds> written;
  };

  static Batch& create();
  bool run(bool checked);

  static inline constinit thread_local Batch* current_ = nullptr;

  std::vector<Node*> roots_;
  std::vector<std::unique_ptr<Plan>> plans_;
  std::vector<Statement> statements_;
  std::vector<Held> held_;
  std::optional<Conditions> conditions_;
  int64_t work_ = 0;
  int64_t saved_ = 0;  // the work of the passes that fusing has done away with, less its own
  int iterations_ = 0;
  bool urgent_ = false;
  uint64_t sequence_ = 0;
};

// For Program::supervise: gives the loops a Python thread state, in which they can leave an error.
bool supervise_foreign_loops(void (*tile)(void*), void* context);

}  // namespace tensormap::fused::python
