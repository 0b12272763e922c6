#include "capi/runtime/ring_heap.h"

#include <algorithm>
#include <string>

#include "capi/guard.h"

namespace tensormap::capi {
namespace {

[[noreturn]] void refuse_scope(uint64_t scope) {
  throw std::invalid_argument("scope " + std::to_string(scope) + " is not open");
}

}  // namespace

RingHeap::RingHeap(void* memory, size_t size) {
  if (memory && size == 0) throw std::invalid_argument("there is a heap, but heap_size is 0");
  if (int64_t end; __builtin_add_overflow(reinterpret_cast<uintptr_t>(memory), size, &end) ||
                   end > int64_t{INT64_MAX - kAlignment}) {
    throw std::overflow_error("the heap's end overflows a signed 64-bit integer");
  }
  auto begin = reinterpret_cast<uintptr_t>(memory), end = begin + size;
  if (!memory && size > 0) {
    own_memory_.reset(new std::byte[size + kAlignment]);
    begin = (reinterpret_cast<uintptr_t>(own_memory_.get()) + kAlignment - 1) & -kAlignment;
    end = begin + size;
  }
  heap_ = {std::min((begin + kAlignment - 1) & -kAlignment, end), end};
  cursor_ = heap_.begin;
}

uint64_t RingHeap::open_scope() {
  const std::lock_guard guard(scope_lock_);
  const Hold hold = std::make_shared<char>();
  if (gathering_) gathered_.push_back(hold);
  open_.emplace(last_scope_ + 1, hold);
  return ++last_scope_;
}

void RingHeap::close_scope(uint64_t scope) {
  const std::lock_guard guard(scope_lock_);
  if (!open_.erase(scope)) refuse_scope(scope);
}

RingHeap::Hold RingHeap::hold_of(uint64_t scope) {
  const std::lock_guard guard(scope_lock_);
  const auto found = open_.find(scope);
  if (found == open_.end()) refuse_scope(scope);
  return found->second;
}

void RingHeap::begin_gathering() {
  const std::lock_guard guard(scope_lock_);
  std::vector<Hold> holds;
  for (const auto& [scope, hold] : open_) holds.push_back(hold);
  gathered_ = std::move(holds);
  gathering_ = true;
}

std::vector<RingHeap::Hold> RingHeap::end_gathering() noexcept {
  const std::lock_guard guard(scope_lock_);
  gathering_ = false;
  return std::move(gathered_);
}

RingHeap::Buffers::iterator RingHeap::first_ending_after(uintptr_t address) {
  const auto next = buffers_.upper_bound(address);
  return next != buffers_.begin() && std::prev(next)->second.end > address ? std::prev(next) : next;
}

RingHeap::Place RingHeap::find_place(size_t size) {
  if (size == 0) throw std::invalid_argument("size is 0");
  for (uintptr_t begin : {cursor_, heap_.begin}) {
    for (auto next = first_ending_after(begin);; ++next) {
      begin = (begin + kAlignment - 1) & -kAlignment;
      if (begin > heap_.end || size > heap_.end - begin) break;
      if (next == buffers_.end() || next->first >= begin + size) return {begin, begin + size};
      if (!next->second.hold.expired()) begin = next->second.end;
    }
  }
  size_t held = 0;
  for (const auto& [begin, buffer] : buffers_)
    held += buffer.hold.expired() ? 0 : buffer.end - begin;
  throw StatusError(TM_NO_MEMORY, "no gap of " + std::to_string(size) + " bytes in a heap of " +
                                      std::to_string(heap_.end - heap_.begin) +
                                      ", of which open scopes and graphs hold " +
                                      std::to_string(held) + "; close scopes or raise heap_size");
}

}  // namespace tensormap::capi
