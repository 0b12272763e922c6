// What the scheduler runs, and the words that its interface uses.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "map/tensor_map.h"

namespace tensormap {

// A task is one submission of a job. Its id counts the submissions, from 0.
inline constexpr TaskId kNoTask = UINT64_MAX;

// `pending`: the task stays unfinished, and its worker goes on, until Scheduler::complete or
// resume.
enum class Outcome : uint8_t { done, failed, pending };

// A job of the Python lane runs inside the Host: with the GIL, if there is one.
enum class Lane : uint8_t { native, python };

struct Turn {
  TaskId id;
  int worker;  // counts through all queues, from 0
  // If set, the task is skipped because this task failed. The job releases what it holds and does
  // no work. Its accesses are spoiled already, whatever it returns.
  std::optional<TaskId> cause;
};

// `run` must not throw, and must not wait for the scheduler that runs it.
struct Job {
  Outcome (*run)(void* argument, const Turn&);
  void* argument;
  Lane lane = Lane::native;
  int32_t priority = 0;  // among ready tasks, higher runs first
  uint16_t width = 1;    // workers that it takes while `run` lasts; at most all of its queue's
  uint16_t queue = 0;    // the Python lane exists in queue 0 only
  // Stands in for a null `run`, so that a bare function needs no record of its own. It cannot fail,
  // and is not called if the task is skipped.
  void (*call)(void* argument) = nullptr;

  Outcome operator()(const Turn& turn) const {
    if (run) return run(argument, turn);
    if (!turn.cause) call(argument);
    return Outcome::done;
  }
};

// A task with a source is a consumer: it will gain accesses when `producer` ends.
struct Source {
  TaskId producer;
  bool writes;  // it may write to what it gains
};

struct Consumer {
  TaskId id;
  void* argument;  // its job's
};

// What one consumer gets from a producer's result.
struct Gain {
  TaskId consumer;
  std::vector<Access> accesses{};
  std::vector<Source> added{};    // unresolved tasks, earlier than the consumer
  std::vector<TaskId> dropped{};  // its other sources, once for each time that one no longer counts
};

// What Python jobs run in: an interpreter. Every call is made on the worker in question, with no
// lock of the scheduler held.
class Host {
 public:
  virtual ~Host() = default;
  virtual bool exclusive() const = 0;  // one thread at a time can be inside: there is a GIL
  virtual void worker_started() = 0;
  virtual void enter() = 0;
  virtual void leave() = 0;
  virtual void worker_stopping() = 0;
};

}  // namespace tensormap
