// The threads that share one call of a kernel.
#pragma once

namespace tensormap::kernels {

struct Work {
  void (*run)(void* context, int rank) noexcept;
  void* context;
};

class Team {
 public:
  // How many threads should share a job of this many elements. At least 1.
  virtual int threads_for(long long elements) = 0;

  // Runs rank 0 on the calling thread, and offers the ranks below `threads` to other threads. An
  // offer may go untaken, so rank 0 must be able to do all the work. Returns when all have ended.
  virtual void run(int threads, Work work) = 0;

 protected:
  ~Team() = default;
};

}  // namespace tensormap::kernels
