#include "kernels/job.h"

#include <sys/mman.h>
#include <unistd.h>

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

// Whether the first whole page from `data` on has memory behind it yet.
bool is_resident([[maybe_unused]] char* data) {
#ifdef __linux__
  const uintptr_t page = sysconf(_SC_PAGESIZE);
  unsigned char state = 0;
  return mincore(data + -reinterpret_cast<uintptr_t>(data) % page, 1, &state) == 0 && state & 1;
#else
  return true;
#endif
}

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
      write_[g] = call.accumulate ? Write::add : streams(g) ? Write::stream : Write::store;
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

  bool streams(int g) const {
    const int role = kDx1 + g;
    if (plan_.elements * item_ < kStreamingBytes || plan_.gradients[g].sink != Sink::store) {
      return false;
    }
    // In place the line was just read, and the system zeroes a new page: both are then cached.
    char* const data = call_.operands[role].data;
    for (int input : {kDy, kX1, kX2}) {
      if (call_.operands[input].data == data) return false;
    }
    auto bits = reinterpret_cast<uintptr_t>(data);
    for (int i = plan_.interleaved ? 2 : 1; i < plan_.ndim; ++i)
      bits |= plan_.axes[i].strides[role];
    const bool long_runs = !plan_.staged[role] && plan_.block_columns * item_ >= 1024;
    return bits % 16 == 0 && (long_runs || plan_.interleaved) && is_resident(data);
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
    const int64_t step = plan_.interleaved ? tile.extents[0] : plan_.block_columns;
    for (int64_t column = 0; column < tile.extents[0]; column += step) {
      const int64_t columns = std::min(step, tile.extents[0] - column);
      Position corner = tile.origin;
      corner.advance(plan_.axes[0], column);
      walk(plan_, tile, 2, plan_.ndim, corner, skip_none, [&](Position at) {
        if (plan_.interleaved) return run_interleaved(at, columns, sums, scratch);
        run_rows(at, tile.extents[1], columns, sums, scratch);
      });
    }
    for (int g : {0, 1}) sums_[g].finish(sums[g], tile);
  }

  // Wherever the loop for such blocks stops, one staged block gets it past the obstacle.
  void run_interleaved(Position at, int64_t columns, Sums* sums, char* scratch) {
    const Axis &along = plan_.axes[0], &across = plan_.axes[1];
    const bool sums_dx1 = plan_.gradients[0].sink != Sink::store;
    const auto loop = loops_.groups[across.extent - 2][along.summed[0] || along.summed[1]];
    const auto rows_of = [&](int role) { return Rows{at.data[role], across.strides[role]}; };
    while (true) {
      const int64_t done = loop(block_at(at, across.extent, columns, sums, rows_of), sums_dx1);
      if (done == columns) return;
      at.advance(along, done);
      const int64_t staged = std::min(plan_.block_columns, columns - done);
      run_rows(at, across.extent, staged, sums, scratch);
      if ((columns -= done + staged) == 0) return;
      at.advance(along, staged);
    }
  }

  void run_rows(Position at, int64_t rows, int64_t columns, Sums* sums, char* scratch) {
    for (int64_t row = 0; row < rows; row += plan_.block_rows) {
      if (row) at.advance(plan_.axes[1], plan_.block_rows);
      run_block(at, std::min(plan_.block_rows, rows - row), columns, sums, scratch);
    }
  }

  template <class RowsOf>
  Block block_at(const Position& at, int64_t rows, int64_t columns, Sums* sums,
                 RowsOf rows_of) const {
    const auto target = [&](int g) {
      const int64_t slot_pitch = plan_.axes[1].slot_stride[g];
      return Target{rows_of(kDx1 + g), write_[g], &sums[g], at.slot[g], slot_pitch};
    };
    return {rows, columns, rows_of(kDy), rows_of(kX1), rows_of(kX2), target(0), target(1)};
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
    Block block = block_at(at, rows, columns, sums, rows_of);
    const auto keep_cached = [&](int role, Target& target) {  // a buffer is read again at once
      if (plan_.staged[role] && target.write == Write::stream) target.write = Write::store;
    };
    keep_cached(kDx1, block.dx1);
    keep_cached(kDx2, block.dx2);
    const auto sink = [&](int g) { return static_cast<int>(plan_.gradients[g].sink); };
    loops_.block[sink(0)][sink(1)](block);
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

// Planning takes longer than a small call's arithmetic, and dense arrays of one shape need none.
bool run_as_one_row(const DivGrad& call, const TypedLoops& loops) {
  const auto& operands = call.operands;
  const int64_t size = operands[kDy].size();
  const auto plain = [&](const Operand& operand) {
    // The call is checked, so an operand as large as dy is broadcast along no axis.
    return operand.size() == size && operand.is_dense(item_size(call.dtype));
  };
  if (size > kSmallestTile || !std::ranges::all_of(operands, plain)) return false;
  const auto row = [&](int role) { return Rows{operands[role].data, 0}; };
  const auto target = [&](int role) {
    return Target{row(role), call.accumulate ? Write::add : Write::store, nullptr, 0, 0};
  };
  const DefaultFloatMode mode;
  constexpr int kStore = static_cast<int>(Sink::store);
  loops.block[kStore][kStore]({1, size, row(kDy), row(kX1), row(kX2), target(kDx1), target(kDx2)});
  return true;
}

}  // namespace

void run_tiles(const DivGrad& call, const TypedLoops& loops, Team& team) {
  if (!run_as_one_row(call, loops)) Job(call, loops).run(team);
}

}  // namespace tensormap::kernels
