#include "kernels/job.h"

#include <atomic>
#include <memory>
#include <new>
#include <utility>

#include "kernels/float_mode.h"
#include "kernels/sums.h"

namespace tensormap::kernels {
namespace {

constexpr size_t kLine = 64;
// Outputs this large would leave the cache before anyone read them.
constexpr int64_t kStreamingBytes = 16 << 20;

size_t whole_lines(size_t bytes) { return (bytes + kLine - 1) / kLine * kLine; }

// The tiles that one thread starts with. They are neighbours, so that threads seldom fault the same
// page and meet the same data on the next call. A thread that runs out takes from the others.
struct Share {
  std::atomic<int64_t> next;
  int64_t end;
};

class Job {
 public:
  Job(const DivGrad& call, const TypedLoops& loops)
      : call_(call),
        loops_(loops),
        plan_(call),
        sums_{{plan_, call, loops, 0}, {plan_, call, loops, 1}},
        item_(item_size(call.dtype)),
        // An odd number of lines, so that the rows of a buffer spread over the cache.
        buffer_pitch_(whole_lines(plan_.block_columns * item_) | kLine) {
    for (int g : {0, 1}) {
      sums_offset_[g] = reserve(sums_[g].scratch_bytes());
      write_[g] = call.accumulate ? Write::add : streams(kDx1 + g) ? Write::stream : Write::store;
    }
    for (int role = 0; role < kRoles; ++role) {
      buffer_offset_[role] = reserve(plan_.staged[role] ? plan_.block_rows * buffer_pitch_ : 0);
    }
  }

  void run(Team& team) {
    threads_ =
        plan_.tiles == 1 ? 1 : std::min<int64_t>(team.threads_for(plan_.elements), plan_.tiles);
    alignas(kLine) char on_stack[4096];
    std::unique_ptr<char[]> on_heap;
    scratch_ = on_stack;
    if (const size_t bytes = threads_ * scratch_bytes_; bytes > sizeof on_stack) {
      on_heap.reset(new char[bytes + kLine]);
      scratch_ = on_heap.get() + -reinterpret_cast<uintptr_t>(on_heap.get()) % kLine;
    }
    if (threads_ == 1) {
      const DefaultFloatMode mode;
      for (int64_t index = 0; index < plan_.tiles; ++index) run_tile(index, scratch_);
      return;
    }
    for (int rank = 0; rank < threads_; ++rank) {
      new (scratch_of(rank))
          Share{plan_.tiles * rank / threads_, plan_.tiles * (rank + 1) / threads_};
    }
    team.run(threads_,
             {[](void* job, int rank) noexcept { static_cast<Job*>(job)->work(rank); }, this});
  }

 private:
  size_t reserve(size_t bytes) {
    return std::exchange(scratch_bytes_, scratch_bytes_ + whole_lines(bytes));
  }

  char* scratch_of(int rank) const { return scratch_ + rank * scratch_bytes_; }

  bool streams(int role) const {
    // The kernel has just zeroed a fresh page, and in place the line was just read: both are
    // cached.
    if (plan_.elements * item_ < kStreamingBytes || call_.fresh_outputs) return false;
    char* const data = call_.operands[role].data;
    for (int input : {kDy, kX1, kX2}) {
      if (call_.operands[input].data == data) return false;
    }
    auto bits = reinterpret_cast<uintptr_t>(data);
    for (int i = 1; i < plan_.ndim; ++i) bits |= plan_.axes[i].strides[role];
    return bits % 16 == 0 && !plan_.staged[role] && plan_.block_columns * item_ >= 1024;
  }

  void work(int rank) {
    const DefaultFloatMode mode;
    for (int i = 0; i < threads_; ++i) {
      Share& share = *std::launder(reinterpret_cast<Share*>(scratch_of((rank + i) % threads_)));
      for (int64_t index;
           (index = share.next.fetch_add(1, std::memory_order_relaxed)) < share.end;) {
        run_tile(index, scratch_of(rank));
      }
    }
  }

  void run_tile(int64_t index, char* scratch) {
    const Tile tile(plan_, call_, index);
    Sums sums[2];
    for (int g : {0, 1}) sums[g] = sums_[g].start(scratch + sums_offset_[g]);
    const auto skip_none = [](const Axis&) { return false; };
    // Columns outermost, so that a staged block finds its neighbours' cache lines still there.
    for (int64_t column = 0; column < tile.extents[0]; column += plan_.block_columns) {
      const int64_t columns = std::min(plan_.block_columns, tile.extents[0] - column);
      Position corner = tile.origin;
      corner.advance(plan_.axes[0], column);
      walk(plan_, tile, 2, plan_.ndim, corner, skip_none, [&](Position at) {
        for (int64_t row = 0; row < tile.extents[1]; row += plan_.block_rows) {
          if (row) at.advance(plan_.axes[1], plan_.block_rows);
          run_block(at, std::min(plan_.block_rows, tile.extents[1] - row), columns, sums, scratch);
        }
      });
    }
    for (int g : {0, 1}) sums_[g].finish(sums[g], tile);
  }

  void run_block(const Position& at, int64_t rows, int64_t columns, Sums* sums, char* scratch) {
    const Axis &along = plan_.axes[0], &across = plan_.axes[1];
    const auto array = [&](int role) {
      return Grid{at.data[role], across.strides[role], along.strides[role]};
    };
    const auto buffer = [&](int role) {
      return Grid{scratch + buffer_offset_[role], buffer_pitch_, item_};
    };
    const auto rows_of = [&](int role) -> Rows {
      if (!plan_.staged[role]) return {at.data[role], across.strides[role]};
      const bool repeats = across.strides[role] == 0;
      if (role < kDx1 || call_.accumulate) {
        loops_.copy(buffer(role), array(role), repeats ? 1 : rows, columns);
      }
      return {buffer(role).data, repeats ? 0 : buffer_pitch_};
    };
    const auto target = [&](int g) {
      return Target{rows_of(kDx1 + g), write_[g], &sums[g], at.slot[g], across.slot_stride[g]};
    };
    const auto sink = [&](int g) { return static_cast<int>(plan_.gradients[g].sink); };
    loops_.block[sink(0)][sink(1)](
        {rows, columns, rows_of(kDy), rows_of(kX1), rows_of(kX2), target(0), target(1)});
    for (int role : {kDx1, kDx2}) {
      if (plan_.staged[role]) loops_.copy(array(role), buffer(role), rows, columns);
    }
  }

  const DivGrad& call_;
  const TypedLoops& loops_;
  const Plan plan_;
  GradientSums sums_[2];
  const int64_t item_, buffer_pitch_;
  Write write_[2];
  int threads_ = 1;
  // Each thread's scratch is its Share, its sums, then its buffers.
  char* scratch_ = nullptr;
  size_t scratch_bytes_ = kLine, sums_offset_[2], buffer_offset_[kRoles];
};

}  // namespace

void run_tiles(const DivGrad& call, const TypedLoops& loops, Team& team) {
  Job(call, loops).run(team);
}

}  // namespace tensormap::kernels
