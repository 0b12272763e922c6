// Notices that a container, an attribute or a variable is no longer what a task was submitted with.
// Numbers and strings compare by value, and anything else by identity. Arrays' contents are the
// map's business, not this file's.
#pragma once

#include "bindings/calls/identity.h"
#include "bindings/calls/names.h"

namespace tensormap::bindings {

// The type of the local runtime's futures, once that is known.
inline PyTypeObject* future_type = nullptr;

// A digest of a container's items, in order. Futures are left out: programs collect them as they
// submit, often in a list that their tasks can reach.
class Digest {
 public:
  void add(PyObject* key, PyObject* item) {
    ++size_;
    if (Py_IS_TYPE(item, future_type)) return;
    if (key) value_ = Footprint::mix(value_ + of(key));
    value_ = Footprint::mix(value_ + of(item));
  }
  uint64_t value() const { return value_; }
  size_t size() const { return size_; }

  static uint64_t of(PyObject* value, int depth = 3);

 private:
  uint64_t value_ = 1;
  size_t size_ = 0;
};

struct Watch {
  enum class Of : uint8_t {
    items,       // of the container `holder`
    copy,        // the same, where `holder` is the task's own copy of the container `old`
    entry,       // `key` in the dict `holder`: an attribute or a global
    slot,        // `key` of the object `holder`
    cell,        // a closure variable
    attributes,  // how many the dict `holder` has; `old` is its object
  };

  uint64_t digest_now() const;
  bool changed() const { return digest_now() != digest; }

  // For a copy: whether the container that it was made of has changed.
  bool original_changed() const;

  Of of;
  bool large = false;    // dear enough to be compared only once
  bool written = false;  // the task itself may change it
  nb::object holder, key;
  nb::object old;  // held, so that its address cannot come back as another value's
  uint64_t digest;
  Identity owner;  // whose writers may change it
  Name name;
};

void bind_watch(nb::module_ module);

}  // namespace tensormap::bindings
