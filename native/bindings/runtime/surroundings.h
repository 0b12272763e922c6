// What a task inherits from the thread that submits it. What is cheap to copy is copied here; for
// the rest, `_runtime/inherited.py` makes context managers.
#pragma once

#include <cstdint>

#include "bindings/python.h"
#include "platform/float_control.h"

namespace tensormap::bindings {

// Grows with each import: a cheap sign that a library may have been loaded.
Py_ssize_t module_count();

// Gives the caller's context variables (NumPy's error state is one) with no `with` block open, so
// that @tm.task functions run inline. It is the same object for as long as the variables stay the
// same. Tasks share it: nothing may enter it.
class ContextCache {
 public:
  nb::object get();
  void clear();

 private:
  nb::ft_mutex mutex_;  // guards both; no object is released under it
  nb::object variables_, context_;
};

struct Surroundings {
  enum class Grad : uint8_t { no_torch, enabled, disabled };

  static Surroundings capture(ContextCache& contexts);

  // Calls `action()`, which gives an object, in a copy of the context and in the thread's modes.
  template <class Action>
  nb::object run(Action action) const {
    const Entered entered(*this);
    return action();
  }

  nb::object context;
  nb::object managers;  // a list, or not valid
  FloatControl floats;
  Grad grad = Grad::no_torch;

 private:
  struct Entered {
    explicit Entered(const Surroundings& surroundings);
    ~Entered();
    nb::object context;
  };
};

void bind_surroundings(nb::module_ module);

}  // namespace tensormap::bindings
