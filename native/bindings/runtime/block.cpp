#include "bindings/runtime/block.h"

#include <algorithm>

#include "bindings/calls/bind.h"
#include "bindings/runtime/hooks.h"

namespace tensormap::bindings {

PyObject* current_block = nullptr;

namespace {

nb::object innermost_block() {
  PyObject* block = nullptr;
  if (PyContextVar_Get(current_block, nullptr, &block) < 0) throw nb::python_error();
  return nb::steal(block);
}

// A thread or a coroutine that starts in a block keeps a copy of the variable, and may outlive the
// block. So a block can be closed, for all who hold it.
struct Block {
  nb::object scope;  // a runtime or a capture; not valid once closed
  nb::object outer;
};

nb::list blocks_of(nb::handle scope) {
  static PyObject* const name = interned("_blocks");
  return nb::borrow<nb::list>(
      PyDict_SetDefault(instance_dict(scope.ptr()).ptr(), name, nb::list().ptr()));
}

// `__enter__` and `__exit__` are native, since Ctrl-C could strike a Python function before its
// first line, and leave the block open.
nb::object enter_block(nb::object scope) {
  scope.attr("_begin_block")();
  const nb::object block = nb::cast(Block{scope, innermost_block()});
  blocks_of(scope).append(block);
  checked(PyContextVar_Set(current_block, block.ptr()));
  return scope;
}

void exit_block(nb::handle scope, nb::handle /* kind */, nb::handle error,
                nb::handle /* traceback */) {
  const nb::object block = blocks_of(scope).attr("pop")();
  Block& fields = *nb::inst_ptr<Block>(block);
  checked(PyContextVar_Set(current_block, fields.outer.ptr()));
  // Only after the wait, or a callback's call to a task function would run out of turn.
  const auto close = [&](Block*) {
    nb::object dropped;
    nb::ft_object_guard guard(block);
    dropped = std::move(fields.scope);
  };
  const std::unique_ptr<Block, decltype(close)> closing(&fields, close);
  try {
    scope.attr("_end_block")(error);
  } catch (const nb::python_error& raised) {
    // No task may be writing once the block is left, short of a second Ctrl-C.
    const bool is_first = !PyErr_GivenExceptionMatches(error.ptr(), PyExc_KeyboardInterrupt);
    if (is_first && raised.matches(PyExc_KeyboardInterrupt))
      scope.attr("_end_block")(raised.value());
    throw;
  }
}

nb::object current_scope() {
  for (nb::object block = innermost_block(); !block.is_none();) {
    const nb::object held = block;
    nb::ft_object_guard guard(held);
    const Block& fields = *nb::inst_ptr<Block>(held);
    if (fields.scope.is_valid()) return fields.scope;
    block = fields.outer;
  }
  return nb::none();
}

// What calling a @tm.task function does.
nb::object call_task(const TaskFunction& task, nb::tuple args, nb::dict kwargs) {
  static PyObject* const submit = interned("submit");
  const nb::object scope = current_scope();
  const OwnedArguments owned(args, kwargs);
  const Arguments arguments = owned.get();
  if (scope.is_none()) {
    for (size_t i = 0; i < arguments.size(); ++i) {
      PyObject* value = arguments.values[i];
      if (task.mode_of(arguments, i) == Mode::reduce ||
          !(PyArray_CheckExact(value) || is_inert(value))) {
        return runtime_hooks.call_now(task.wrapper, args, kwargs);
      }
    }
    return checked(PyObject_Call(task.fn.ptr(), args.ptr(), kwargs.ptr()));
  }
  std::vector<PyObject*> values;
  values.reserve(arguments.size() + 2);
  values.assign({scope.ptr(), task.wrapper.ptr()});
  for (size_t i = 0; i < arguments.size(); ++i) {
    // Only here can a copy be told by its one reference.
    if (task.mode_of(arguments, i) > Mode::in) warn_if_copy(arguments.values[i]);
    values.push_back(arguments.values[i]);
  }
  return checked(PyObject_VectorcallMethod(submit, values.data(), arguments.positional + 2,
                                           arguments.kwnames));
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (nb::inst_ready(self)) Py_VISIT(nb::inst_ptr<Block>(self)->scope.ptr());
  return 0;
}

}  // namespace

void bind_block(nb::module_ module) {
  current_block = checked(PyContextVar_New("tensormap.block", Py_None)).release().ptr();
  static PyType_Slot slots[] = {{Py_tp_traverse, reinterpret_cast<void*>(traverse)}, {}};
  nb::class_<Block>(module, "Block", nb::type_slots(slots));
  module.def("add_block_methods", [](nb::handle type) {
    nb::cpp_function_def(enter_block, nb::scope(type), nb::name("__enter__"), nb::is_method());
    nb::cpp_function_def(exit_block, nb::scope(type), nb::name("__exit__"), nb::is_method(),
                         nb::arg().none(), nb::arg().none(), nb::arg().none());
  });
  module.def("current_scope", current_scope);
  module.def("call_task", call_task);
}

}  // namespace tensormap::bindings
