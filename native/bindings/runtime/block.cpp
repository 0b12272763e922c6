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

nb::object open_block(nb::object scope) {
  const nb::object block = nb::cast(Block{std::move(scope), innermost_block()});
  checked(PyContextVar_Set(current_block, block.ptr()));
  return block;
}

void leave(nb::handle block) {
  checked(PyContextVar_Set(current_block, nb::cast<Block&>(block).outer.ptr()));
}

void close(nb::handle block) {
  nb::object dropped;
  nb::ft_object_guard guard(block);
  dropped = std::move(nb::cast<Block&>(block).scope);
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
  nb::class_<Block>(module, "Block", nb::type_slots(slots)).def("leave", leave).def("close", close);
  module.def("open_block", open_block);
  module.def("current_scope", current_scope);
  module.def("call_task", call_task);
}

}  // namespace tensormap::bindings
