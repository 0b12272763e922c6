#include "capi/dsp/call.h"

#include <cstdio>
#include <cstring>
#include <string>

#include "capi/dsp/chip.h"
#include "capi/dsp/parameter.h"
#include "capi/dsp/strict.h"
#include "capi/guard.h"
#include "kernels/launch.h"
#include "kernels/thread_pool.h"

namespace tensormap::capi {

using namespace kernels;

void check_same_arrays(const KernelCall& first, const KernelCall& other, size_t rank) {
  if (other.dtype == first.dtype && other.arrays == first.arrays) return;
  throw std::invalid_argument("logical cores 0 and " + std::to_string(rank) +
                              " passed different arrays or types");
}

void run_kernel(const KernelCall& call, Team& team) {
  const bool strict = Chip::current();
  if (strict) check_types_and_pointers(call);
  const Shapes shapes(required(call.params, "params"), call.dtype);
  DivGrad kernel{call.dtype, {}};
  for (int role = 0; role < kRoles; ++role) {
    kernel.operands[role] = shapes.operand(role, call.arrays[role]);
    if (!call.arrays[role] && kernel.operands[role].size() > 0) refuse_null(kArrayNames[role]);
  }
  if (strict) check_as_chip(call);
  check_inputs(kernel);
  check_outputs(kernel);
  div_grad(kernel, team);
  if (strict) overwrite_scratch(call);
}

namespace {

// Only logical core 0's parameters count, and they may point into its private memory. So it does
// all the work, with threads for the other cores, and tells them how that went.
class CollectiveCall {
 public:
  CollectiveCall(Chip& chip, uint32_t mask)
      : chip_(chip),
        mask_(mask),
        cores_(cores_in(mask)),
        leads_(cores_[0] == Chip::current_core()) {}

  void run(const KernelCall& call) {
    post(call);
    meet();
    if (leads_) post(lead(call));
    const auto reply = receive<Reply>();
    if (*reply.error) throw std::invalid_argument(reply.error);
    for (const int role : {kDx1, kDx2}) {
      if (cores_.size() == 1 || kSharedMemory.holds(call.arrays[role])) continue;
      broadcast(static_cast<std::byte*>(call.arrays[role]), reply.bytes[role - kDx1]);
    }
  }

 private:
  struct Reply {
    size_t bytes[2];  // of dx1 and dx2
    char error[448];
  };

  void meet() {
    // Beyond the ids of sys_bar, which are ints.
    if (chip_.meet({int64_t{1} << 32 | mask_, static_cast<int>(cores_.size())})) return;
    throw std::logic_error("not every core of core_mask makes the call");
  }

  template <class T>
  void post(const T& value) {
    std::memcpy(chip_.mailbox(Chip::current_core()).data(), &value, sizeof value);
  }

  // What the leader has posted.
  void receive(void* to, size_t bytes) {
    meet();
    std::memcpy(to, chip_.mailbox(cores_[0]).data(), bytes);
    meet();
  }
  template <class T>
  T receive() {
    T value;
    receive(&value, sizeof value);
    return value;
  }

  Reply lead(const KernelCall& call) {
    Reply reply{};
    try {
      for (size_t rank = 1; rank < cores_.size(); ++rank) {
        KernelCall other;
        std::memcpy(&other, chip_.mailbox(cores_[rank]).data(), sizeof other);
        check_same_arrays(call, other, rank);
      }
      for (int role = 0; role < kRoles && cores_.size() > 1; ++role) {
        if (!kPrivateMemory.holds(call.arrays[role])) continue;
        throw std::invalid_argument(std::string(kArrayNames[role]) +
                                    " is in private memory, which the other cores cannot see");
      }
      PoolTeam team(cores_);
      run_kernel(call, team);
      reply.bytes[0] = call.params->x1_size * item_size(call.dtype);
      reply.bytes[1] = call.params->x2_size * item_size(call.dtype);
    } catch (const std::exception& error) {
      std::snprintf(reply.error, sizeof reply.error, "%s", error.what());
    }
    return reply;
  }

  // An output among the program's variables, of which each core has its own copy.
  void broadcast(std::byte* data, size_t bytes) {
    for (size_t done = 0; done < bytes; done += sizeof(Chip::Mailbox)) {
      const size_t part = std::min(bytes - done, sizeof(Chip::Mailbox));
      if (leads_) std::memcpy(chip_.mailbox(cores_[0]).data(), data + done, part);
      receive(data + done, part);
    }
  }

  Chip& chip_;
  const uint32_t mask_;
  const std::vector<int> cores_;
  const bool leads_;
};

}  // namespace

void run_on_chip(const KernelCall& call, uint32_t mask) {
  CollectiveCall(*Chip::current(), mask).run(call);
}

}  // namespace tensormap::capi
