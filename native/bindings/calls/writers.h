// The unfinished tasks that are declared to change each object. What such an object holds is known
// only once they have run, so whoever takes it next must look again then.
#pragma once

#include <cstdint>

#include "bindings/calls/identity.h"
#include "map/tensor_map.h"

namespace tensormap::bindings::writers {

struct Writer {
  uint64_t runtime;
  TaskId id;
  PyObject* task;  // alive until it is removed
};

void add(const Identity& object, const Writer& writer);
void remove(const Identity& object, PyObject* task);

// The runtime's newest writer with an id below `before`, or no object.
nb::object newest(const Identity& object, uint64_t runtime, TaskId before);
std::optional<TaskId> newest_id(const Identity& object, uint64_t runtime);

void bind(nb::module_ module);

}  // namespace tensormap::bindings::writers
