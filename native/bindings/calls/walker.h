// The walker: from a value to every array that it can reach. It is the only one; the runtime,
// capture, Dask, the checker and the recorder all use what it finds.
//
// It runs none of the user's code, but for the `parts` of tm.register. walker.cpp has the values,
// walk_functions.cpp the variables that code names, walk_members.cpp the members of classes that it
// names, and walk_tensors.cpp torch.
#pragma once

#include <unordered_map>
#include <vector>

#include "bindings/calls/call.h"
#include "bindings/calls/rules.h"
#include "map/tensor_map.h"

namespace tensormap::bindings {

class Walker {
 public:
  static constexpr int kDeepest = 500;
  static constexpr size_t kMostHolders = 200'000;

  struct Options {
    uint64_t runtime = 0;  // whose unfinished tasks may change objects; 0 for none
    TaskId before = UINT64_MAX;
    bool copies = true;       // of the containers that are marked In
    bool only_marks = false;  // the call runs at once, so only marks and futures matter
    // For a captured call, which is walked again at each run. `snapshots` gains (container, its
    // items now, whether marks or futures are among them) for each container that the task gets a
    // copy of, and `frozen` has such items by the container's id, to be taken in its place.
    nb::handle snapshots = {}, frozen = {};
    const Reach* first = nullptr;  // for a late walk: what the one at `submit` found
  };

  // It adds to `reach` and `accesses`, and sets the flags and the reductions of `call`.
  Walker(Call& call, Reach& reach, std::vector<Access>& accesses, const Options& options)
      : call_(call), reach_(reach), accesses_(accesses), options_(options) {}

  // Returns what the task gets in the value's place, or no object if that is the value itself.
  nb::object visit(PyObject* value, const Context& context, const Name& name);

  // The quick way for most arguments: an ordinary array, perhaps marked, with nothing to refuse or
  // to warn of. Returns that array, or null if the value needs `visit`. `key` may be null.
  PyObject* visit_plain(PyObject* value, PyObject* key, size_t index, bool assigned);

  // As `visit`, for an argument, or a method's object, whose parameter has a rule.
  nb::object visit_argument(PyObject* value, Context context, const Name& name, PyObject* function,
                            const CodeRule::Parameter& parameter);

  // The closure variables and globals that a function's code names.
  void visit_variables(PyObject* function, const CodeRule& rule, const Context& context);

  // The same for a function behind a decorator, with the defaults that the call leaves standing:
  // those from position `first` on that are not among the keywords `given` (a tuple, or null).
  void visit_wrapped(PyObject* function, const CodeRule& rule, const Context& context, size_t first,
                     PyObject* given);

  // A method's object, and anything else that is called: its code may assign into it.
  void visit_self(PyObject* method, const Context& context, const Name& name);
  void visit_callable(PyObject* callable, const Context& context, const Name& name);

  // Looks again at something whose earlier task has run. `result` is that task's, for a future.
  void visit_late(const Late& late, const Name& name, PyObject* result);

  void visit_stated();

  // What depends on all of the code: class attributes, and what is written inside an object. Call
  // it once the call's objects have been visited.
  void finish_members();

  // Call once, last: it settles what depends on the whole call.
  void finish();

 private:
  struct Item {
    nb::object key, value;
    int32_t index;
  };
  struct Seen {
    nb::object value, replacement;
    uint32_t context;
    bool has_views = false, has_writes = false;
    size_t first_touch = 0, end_touch = 0;
  };
  struct Holder;
  // What to walk again, if an earlier task may change what was found through it.
  struct Again {
    Late::Of of;
    PyObject* value;
  };
  // A class or a module of the user's.
  struct Space {
    nb::object value;
    bool bare;  // it was met itself, so no instance's own attributes hide its data
  };
  struct Code {
    nb::object function;
    std::shared_ptr<const CodeRule> rule;
  };
  struct Datum {
    uint32_t space;
    nb::object name;
    bool named;  // and not only one of those that a computed name may mean
    bool visited = false;
  };

  // walker.cpp
  nb::object visit_other(PyObject* value, const Context& context, const Name& name);
  nb::object visit_mark(PyObject* mark, Context context, const Name& name);
  nb::object visit_reduction(PyObject* mark, const Context& context, const Name& name);
  nb::object visit_future(PyObject* future, const Context& context, const Name& name);
  void visit_array(PyObject* array, const Context& context, const Name& name);
  void visit_view(PyObject* view, const Context& context, const Name& name);
  void add_view(PyObject* view, bool writable, size_t first_access, const Context& context,
                const Name& name);
  nb::object visit_holder(PyObject* value, const TypeRule& rule, const Context& context,
                          const Name& name);
  nb::object visit_items(Holder& holder);
  void visit_attributes(Holder& holder);
  nb::object visit_parts(Holder& holder);
  void settle_mode(const Holder& holder, size_t touch, bool has_views, bool has_writes);
  std::vector<Item> items_of(PyObject* container, Digest& digest, bool futures = true);

  void add_identity(PyObject* value, const Identity& identity, Mode mode, const Context& context,
                    const Name& name);
  // If an earlier task may change the object, notes `again` as late and stops the watching.
  bool heed_writer(const Identity& identity, Late::Of of, PyObject* again, Context& context,
                   const Name& name);
  void watch_value(Watch::Of of, PyObject* holder, PyObject* key, PyObject* value,
                   const Identity& owner, Name name);
  int32_t add_name(const Name& name);
  // The index of the value's entry, and whether it is new. No entry if a limit is met.
  std::pair<int32_t, bool> enter(PyObject* value, const Context& context, const Name& name);

  // walk_functions.cpp
  void visit_function(PyObject* function, const Context& context);
  void visit_defaults(PyObject* function, const CodeRule& rule, const Context& context,
                      size_t first, PyObject* given);
  void visit_method(PyObject* method, const Context& context, const Name& name);
  void visit_member(PyObject* object, nb::handle member, Context context, const Name& name);
  nb::object rule_in_call(PyObject* function) const;
  void follow(PyObject* function, const CodeRule& rule, const Variable& variable, Context context);
  void take_attribute(PyObject* object, nb::handle attribute, nb::handle value, bool rebinds,
                      const Again& again, Context& context, Name& name);
  void meet_limit(Reach::Limit limit, nb::handle name);

  // walk_members.cpp
  void meet_value(PyObject* value);
  void meet(PyObject* space, bool bare);
  void note_code(PyObject* function, std::shared_ptr<const CodeRule> rule);
  void visit_named(uint32_t space, const CodeRule& rule);
  bool visit_definitions(PyObject* space, PyObject* name);
  bool visit_each_definition(PyObject* type, PyObject* name);
  void visit_name(uint32_t space, PyObject* name, bool named);
  void change_class(PyObject* space, const Context& context);
  void visit_class_data();
  void settle_by_name();
  bool code_changes(const Touch& touch) const;
  void visit_datum(const Datum& datum);
  bool is_hidden(const Datum& datum) const;
  Effect effect_on(const Datum& datum) const;

  // walk_tensors.cpp
  void visit_tensor(PyObject* tensor, const Context& context, const Name& name);
  void finish_tensors();

  Call& call_;
  Reach& reach_;
  std::vector<Access>& accesses_;
  const Options options_;
  int depth_ = 0;
  size_t views_ = 0, unmarked_writes_ = 0;  // so far; a holder learns from their growth
  size_t settled_ = 0;                      // touches whose identities are among the accesses
  std::vector<Seen> seen_;
  std::unordered_multimap<PyObject*, int32_t> seen_index_;  // once there are many
  std::vector<Space> spaces_;
  std::vector<Code> code_;  // the functions so far that take attributes
  std::vector<Datum> data_;
  const PyTypeObject* last_type_ = nullptr;  // of the instance that was met last
  bool has_by_name_ = false;
  std::vector<size_t> with_grad_, written_without_grad_;  // touches of tensors
};

// Whether a value is an atom, or a tuple of them.
bool is_inert(PyObject* value);

}  // namespace tensormap::bindings
