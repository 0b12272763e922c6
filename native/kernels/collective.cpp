// Each core leaves a Member in its mailbox. From the first barrier to the last, the followers sleep
// at a barrier whenever the leader writes to their Members, so those need no lock.
#include "kernels/collective.h"

#include <bit>
#include <cstdio>
#include <stdexcept>

namespace tensormap::kernels {
namespace {

struct Member {
  const void* argument;
  Work work{};  // empty for a core that the job does not need
  bool dismissed = false;
  char failure[256] = "";  // a copy, so that cores share no exception object
};

class Collective final : public Team {
 public:
  Collective(Launch& launch, uint32_t mask)
      : launch_(launch), mask_(mask), size_(std::popcount(mask)) {}

  // The id is beyond those of sys_bar, which are ints.
  bool meet() { return launch_.meet({int64_t{1} << 32 | mask_, size_}); }

  void lead(const Lead& body) {
    const void* arguments[Launch::kCores];
    int rank = 0;
    for (uint32_t rest = mask_; rest; rest &= rest - 1, ++rank) {
      members_[rank] = static_cast<Member*>(launch_.mailbox(std::countr_zero(rest)));
      arguments[rank] = members_[rank]->argument;
    }
    const auto members = std::span(members_).first(size_);
    try {
      body(std::span(arguments).first(size_), *this);
    } catch (const std::exception& error) {
      for (Member* member : members) {
        std::snprintf(member->failure, sizeof member->failure, "%s", error.what());
      }
    }
    for (Member* member : members) member->dismissed = true;
    meet();
  }

  void follow(const Member& me, int rank) {
    for (meet(); !me.dismissed; meet()) {
      if (me.work.run) me.work.run(me.work.context, rank);
      meet();
    }
  }

  int threads_for(long long) override { return size_; }

  void run(int threads, Work work) override {
    for (int rank = 1; rank < size_; ++rank) members_[rank]->work = rank < threads ? work : Work{};
    meet();
    work.run(work.context, 0);
    meet();
  }

 private:
  Launch& launch_;
  const uint32_t mask_;
  const int size_;
  Member* members_[Launch::kCores];  // on the leader
};

}  // namespace

void run_collectively(Launch& launch, uint32_t mask, const void* argument, const Lead& lead) {
  const int core = Launch::current_core();
  Member me{argument};
  launch.mailbox(core) = &me;
  Collective collective(launch, mask);
  // Once all have come, none can leave early, so no later barrier fails.
  if (!collective.meet()) throw std::logic_error("not every core of core_mask made the call");
  if (const int rank = rank_in(mask, core)) {
    collective.follow(me, rank);
  } else {
    collective.lead(lead);
  }
  if (*me.failure) throw std::runtime_error(me.failure);
}

}  // namespace tensormap::kernels
