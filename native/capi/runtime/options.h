// Reading the structs that configure a runtime.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "capi/guard.h"
#include "scheduler/scheduler.h"
#include "tensormap/runtime.h"

namespace tensormap::capi {

// A struct that carries its size. One from a later header is taken if it uses nothing new.
template <class T>
const T& sized(const T* pointer, const char* name) {
  const T& value = required(pointer, name);
  const auto* bytes = reinterpret_cast<const char*>(pointer);
  if (value.struct_size < sizeof(T) ||
      std::any_of(bytes + sizeof(T), bytes + value.struct_size, [](char byte) { return byte; })) {
    throw std::invalid_argument(std::string(name) + "'s struct_size is " +
                                std::to_string(value.struct_size) + ", but this library's is " +
                                std::to_string(sizeof(T)));
  }
  return value;
}

// The queues' names, and how the scheduler numbers them and their workers.
class Queues {
 public:
  // Throws std::invalid_argument.
  explicit Queues(const tm_runtime_config& config);

  const Scheduler::Options& options() const { return options_; }
  const std::string& name(size_t queue) const { return names_[queue]; }
  uint16_t find(const char* name) const;  // the first for null

 private:
  Scheduler::Options options_;
  std::vector<std::string> names_;
};

}  // namespace tensormap::capi
