// The Python functions that the runtime calls for whatever is rare. `_runtime/__init__.py` gives
// them.
#pragma once

#include "bindings/python.h"

namespace tensormap::bindings {

struct RuntimeHooks {
  nb::handle div_grad;
  nb::handle call_now, fill_in, outside_result, with_originals, announce_writes, fold;
  nb::handle captures, capture_torch, run_inside;
  nb::handle changed, unordered, limit_met, refuse_device, only_holders_of_base;
  nb::handle pass;  // does nothing
};
extern RuntimeHooks runtime_hooks;

// The exception that `action` raises, with its traceback, or no object.
template <class Action>
nb::object exception_of(Action action) {
  try {
    action();
    return {};
  } catch (const nb::python_error& error) {
    return nb::borrow(error.value());
  } catch (const nb::builtin_exception& error) {
    const bool is_type_error = error.type() == nb::exception_type::type_error;
    return nb::handle(is_type_error ? PyExc_TypeError : PyExc_ValueError)(error.what());
  } catch (const std::invalid_argument& error) {
    return nb::handle(PyExc_ValueError)(error.what());
  } catch (const std::overflow_error& error) {
    return nb::handle(PyExc_OverflowError)(error.what());
  } catch (const std::bad_alloc&) {
    return nb::handle(PyExc_MemoryError)();
  } catch (const std::exception& error) {
    return nb::handle(PyExc_RuntimeError)(error.what());
  }
}

// For the runtime's own work on a worker, where nobody could catch an error.
template <class Action>
void report_errors(Action action) {
  if (const nb::object error = exception_of(action); error.is_valid()) {
    PyErr_SetObject(error.type().ptr(), error.ptr());
    PyErr_WriteUnraisable(nullptr);
  }
}

}  // namespace tensormap::bindings
