#include "bindings/calls/walker.h"

#include <algorithm>

#include "bindings/calls/others_paused.h"
#include "bindings/calls/tables.h"
#include "bindings/calls/writers.h"
#include "bindings/layout/read_view.h"

namespace tensormap::bindings {
namespace {

constexpr size_t kFewSeen = 12;
constexpr size_t kLargeContainer = 1024;

const TypeRule& builtin_container(bool frozen) {
  static const auto& changing = *new TypeRule{Kind::container, false, false, false, false, {}, {}};
  static const auto& fixed = *new TypeRule{Kind::container, false, true, false, false, {}, {}};
  return frozen ? fixed : changing;
}

uint32_t key_of(const Context& context) {
  return static_cast<uint32_t>(context.mode) | context.marked << 3 | context.own_mark << 4 |
         context.assigned << 5 | context.passed << 6 | context.shallow << 7;
}

// For what lies inside an object: the function gets the object as it is. An output's other
// attributes survive the task, so Out does not reach in.
Context inside_object(Context context) {
  context.passed = false;
  if (context.reached == Reached::argument) context.reached = Reached::object;
  if (context.mode == Mode::out) context.mode = Mode::inout;
  return context;
}

// Names that start with an underscore, in a library's objects, are mostly caches.
bool is_private(PyObject* name) {
  return !PyUnicode_Check(name) || !PyUnicode_GET_LENGTH(name) ||
         PyUnicode_READ_CHAR(name, 0) == '_';
}

nb::object shallow_copy(PyObject* container) {
  if (PyList_CheckExact(container)) return checked(PyList_GetSlice(container, 0, PY_SSIZE_T_MAX));
  if (PyDict_CheckExact(container)) return checked(PyDict_Copy(container));
  return nb::handle(hooks.with_items)(nb::handle(container), nb::dict());
}

// Whether nothing else holds the memory of a plain array that has one holder.
bool is_temporary(PyArrayObject* array) {
  return !PyArray_BASE(array) || Py_REFCNT(PyArray_BASE(array)) == 1;
}

// What pandas hands out is read-only. If it came from a frame that had a writer, this is its base.
PyObject* part_memory_of(PyObject* view) {
  while (view && PyArray_CheckExact(view))
    view = PyArray_BASE(reinterpret_cast<PyArrayObject*>(view));
  return view && Py_IS_TYPE(view, reinterpret_cast<PyTypeObject*>(hooks.part_memory_type))
             ? view
             : nullptr;
}

// NumPy's generators keep their state in a bit generator, which they may share.
Identity identity_of(PyObject* value, const TypeRule& rule) {
  if (!rule.stateful || rule.kind != Kind::opaque) return {value};
  static PyObject* const name = interned("_bit_generator");
  return {nb::getattr(value, name, value).ptr()};
}

}  // namespace

// A container or an object, while the walk is inside it.
struct Walker::Holder {
  PyObject* value;
  const TypeRule& rule;
  const Context& outer;
  Context inner;
  const Name& name;
  int32_t parent;  // its name's place in the list
  bool has_writer = false;
};

bool is_inert(PyObject* value) {
  if (!PyTuple_CheckExact(value)) return is_atom(value);
  return std::ranges::all_of(std::span(PySequence_Fast_ITEMS(value), Py_SIZE(value)), is_atom);
}

nb::object Walker::visit(PyObject* value, const Context& context, const Name& name) {
  if (PyArray_CheckExact(value)) return visit_array(value, context, name), nb::object();
  if (mode_of_mark(value) != Mode::none) return visit_mark(value, context, name);
  const bool is_output = context.own_mark && context.mode != Mode::in;
  if (is_inert(value) && !(is_output && PyBytes_CheckExact(value))) return {};
  return visit_other(value, context, name);
}

nb::object Walker::visit_other(PyObject* value, const Context& context, const Name& name) {
  if (PyList_CheckExact(value) || PyDict_CheckExact(value) || PyTuple_CheckExact(value)) {
    return visit_holder(value, builtin_container(PyTuple_CheckExact(value)), context, name);
  }
  if (PyFunction_Check(value)) {
    if (context.own_mark) add_identity(value, {value}, context.mode, context, name);
    return visit_function(value, context), nb::object();
  }
  if (PyMethod_Check(value) || PyCFunction_Check(value)) {
    return visit_method(value, context, name), nb::object();
  }
  const auto rule = type_rule(value);
  if (rule->kind == Kind::future) return visit_future(value, context, name);
  if (rule->users) meet_value(value);
  if (rule->kind == Kind::container || rule->kind == Kind::partial) {
    return visit_holder(value, *rule, context, name);
  }
  if (options_.only_marks && rule->kind != Kind::view && rule->kind != Kind::tensor) return {};
  switch (rule->kind) {
    case Kind::view:
      visit_view(value, context, name);
      break;
    case Kind::tensor:
      visit_tensor(value, context, name);
      break;
    case Kind::atom:
      if (context.own_mark) add_identity(value, {value}, context.mode, context, name);
      break;
    case Kind::opaque:
      if (rule->stateful) return visit_holder(value, *rule, context, name);
      if (context.marked && context.reached == Reached::argument && !context.shallow) {
        add_identity(value, {value}, context.mode, context, name);
      }
      break;
    default:
      return visit_holder(value, *rule, context, name);
  }
  return {};
}

nb::object Walker::visit_mark(PyObject* mark, Context context, const Name& name) {
  PyObject* value = value_of_mark(mark);
  context.mode = mode_of_mark(mark);
  context.marked = context.own_mark = true;
  context.assigned = false;
  if (context.passed && context.mode != Mode::in) warn_if_copy(value);
  if (context.mode == Mode::reduce) return visit_reduction(mark, context, name);
  nb::object replacement;
  if (PyArray_CheckExact(value)) {
    visit_array(value, context, name);
  } else {
    replacement = visit(value, context, name);
  }
  return replacement.is_valid() || !context.passed ? std::move(replacement) : nb::borrow(value);
}

nb::object Walker::visit_reduction(PyObject* mark, const Context& context, const Name& name) {
  PyObject* value = value_of_mark(mark);
  const nb::object reduction =
      nb::handle(hooks.reduction)(nb::handle(mark), reach_.spell(name), context.passed);
  if (!call_.reductions.is_valid()) call_.reductions = nb::list();
  nb::borrow<nb::list>(call_.reductions).append(reduction);
  call_.has_placeholders = call_.has_nested_placeholders = true;
  // Its accesses belong to the fold, which runs apart from the task.
  reach_.touches.emplace_back(value, Identity(), name, Mode::reduce, context);
  return reduction;
}

nb::object Walker::visit_future(PyObject* future, const Context& context, const Name& name) {
  // One that is not replaced matters only if the code asks for a result. An object often keeps a
  // list of its own futures, which its tasks never look at.
  if (!context.passed && !context.own_mark && !(call_.hints & CodeRule::kTakesResults)) return {};
  reach_.late.push_back({Late::Of::future, nb::borrow(future), context, name, {}});
  call_.has_placeholders |= context.passed;
  call_.has_nested_placeholders |= context.passed && depth_ > 0;
  // A container that holds a future is copied, so that the task gets what it holds now.
  return context.passed ? nb::borrow(future) : nb::object();
}

// Views.

[[gnu::flatten]] void Walker::visit_array(PyObject* array, const Context& context,
                                          const Name& name) {
  PyArrayObject* plain = as_plain_array(array);
  if (!plain || PyArray_TYPE(plain) == NPY_OBJECT) return visit_view(array, context, name);
  const size_t first = accesses_.size();
  if (accesses_.emplace_back(strided_of(plain), false).footprint.empty()) accesses_.pop_back();
  add_view(array, PyArray_ISWRITEABLE(plain), first, context, name);
}

[[gnu::flatten]] PyObject* Walker::visit_plain(PyObject* value, PyObject* key, size_t index,
                                               bool assigned) {
  const Mode mark = PyArray_CheckExact(value) ? Mode::none : mode_of_mark(value);
  const bool marked = mark != Mode::none;
  PyObject* array = marked ? value_of_mark(value) : value;
  PyArrayObject* plain = as_plain_array(array);
  if (!plain || mark == Mode::reduce || PyArray_TYPE(plain) == NPY_OBJECT) return nullptr;
  const bool writable = PyArray_ISWRITEABLE(plain);
  const Mode mode = marked ? mark : writable ? Mode::inout : Mode::in;
  if (mode != Mode::in && (!writable || (marked && Py_REFCNT(array) == 1 && is_temporary(plain))))
    return nullptr;
  Access& access = accesses_.emplace_back(strided_of(plain), mode != Mode::in);
  access.constant = !writable;
  const bool is_empty = access.footprint.empty();
  const Name name{nb::borrow(key), key ? 0 : static_cast<int32_t>(index)};
  reach_.touches
      .emplace_back(array, Identity(), name, mode,
                    Context{.marked = marked, .assigned = assigned && !marked})
      .extent = is_empty ? 0 : access.footprint.last - access.footprint.first + 1;
  if (is_empty) accesses_.pop_back();
  return array;
}

[[gnu::noinline]] void Walker::visit_view(PyObject* view, const Context& context,
                                          const Name& name) {
  const size_t first = accesses_.size();
  ViewInfo info;
  try {
    info = append_accesses(view, false, accesses_);
  } catch (const nb::python_error& error) {
    // A closed mapping, say. The task cannot use its memory either.
    if (context.passed || !error.matches(PyExc_Exception)) throw;
  }
  if (!info.is_view) return;
  reach_.logical |= info.logical;
  if (!info.on_host && !info.logical && context.passed && reach_.on_device < 0) {
    reach_.on_device = static_cast<int32_t>(reach_.touches.size());
  }
  add_view(view, info.writable, first, context, name);
  if (PyObject* memory = info.writable ? nullptr : part_memory_of(view)) {
    visit(memory, context.named_by_code(context.reached), name);
  }
  auto* array = reinterpret_cast<PyArrayObject*>(view);
  if (!PyArray_Check(view) || PyArray_TYPE(array) != NPY_OBJECT || options_.only_marks) return;
  const auto [seen, is_new] = enter(view, context, name);
  if (!is_new || context.mode == Mode::out) return;
  std::vector<Item> items;
  const nb::object iterator = checked(PyArray_IterNew(view));
  auto* at = reinterpret_cast<PyArrayIterObject*>(iterator.ptr());
  for (const OthersPaused paused; PyArray_ITER_NOTDONE(at);) {
    PyObject* item = *static_cast<PyObject**>(PyArray_ITER_DATA(at));
    if (item && !is_inert(item)) items.push_back({{}, nb::borrow(item), int32_t(at->index)});
    PyArray_ITER_NEXT(at);
  }
  Context inner = inside_object(context);
  inner.own_mark = false;
  const int32_t parent = add_name(name);
  ++depth_;
  for (const Item& item : items) {
    visit(item.value.ptr(), inner, {{}, item.index, parent, Name::Step::item});
  }
  --depth_;
}

void Walker::add_view(PyObject* view, bool writable, size_t first_access, const Context& context,
                      const Name& name) {
  Mode mode = context.mode == Mode::none ? Mode::inout : context.mode;
  if (!writable && mode != Mode::in) {
    // A container that is changed may hold an array that is not.
    if (context.passed && (context.own_mark || mode == Mode::out)) {
      PyErr_Format(PyExc_ValueError, "%s: %U is read-only, so a task cannot write to it",
                   name_of(mode), reach_.spell(name).ptr());
      throw nb::python_error();
    }
    mode = Mode::in;
  }
  uint64_t extent = 0;
  for (Access& access : std::span(accesses_).subspan(first_access)) {
    access.write = mode != Mode::in;
    access.constant = !writable;
    const Footprint& bytes = access.footprint;
    if (bytes.storage.kind == Storage::Kind::host) extent += bytes.last - bytes.first + 1;
  }
  reach_.touches.emplace_back(view, Identity(), name, mode, context).extent = extent;
  ++views_;
  if (mode == Mode::in || context.marked) return;
  ++unmarked_writes_;
  reach_.writes_unmarked |= context.reached != Reached::argument;
}

// Containers and objects.

nb::object Walker::visit_holder(PyObject* value, const TypeRule& rule, const Context& context,
                                const Name& name) {
  const auto [index, is_new] = enter(value, context, name);
  if (index < 0) return {};
  if (!is_new) {
    views_ += seen_[index].has_views;
    unmarked_writes_ += seen_[index].has_writes;
    if (context
            .assigned) {  // its touches have the first of its names, and the code may use another
      for (size_t i = seen_[index].first_touch; i < seen_[index].end_touch; ++i)
        reach_.touches[i].by_name = false;
    }
    return seen_[index].replacement;
  }
  Holder holder{value, rule, context, context, name, add_name(name)};
  holder.inner.own_mark = false;
  const bool is_container = rule.kind == Kind::container || rule.kind == Kind::partial;
  const bool has_identity = !(is_container && rule.frozen) && !options_.only_marks &&
                            (rule.kind != Kind::wrapper || context.own_mark);
  const size_t touch = reach_.touches.size(), watches = reach_.watches.size();
  const size_t views = views_, writes = unmarked_writes_;
  if (has_identity) {
    const Identity identity = identity_of(value, rule);
    add_identity(value, identity, Mode::in, context, name);
    const bool is_stated = context.shallow && !is_container;
    holder.has_writer = rule.kind != Kind::opaque &&
                        heed_writer(identity, is_stated ? Late::Of::stated : Late::Of::value, value,
                                    holder.inner, name);
  }

  ++depth_;
  nb::object replacement;
  if (rule.kind == Kind::container) replacement = visit_items(holder);
  if (rule.kind == Kind::resizable) visit_view(value, context, name);
  if (rule.parts.is_valid()) replacement = visit_parts(holder);
  if ((rule.has_dict || !rule.slots.empty()) && !options_.only_marks) visit_attributes(holder);
  --depth_;

  seen_[index].has_views = views_ > views;
  seen_[index].has_writes = unmarked_writes_ > writes;
  seen_[index].replacement = replacement;
  seen_[index].first_touch = touch, seen_[index].end_touch = reach_.touches.size();
  if (!has_identity) return replacement;
  settle_mode(holder, touch, views_ > views, unmarked_writes_ > writes);
  if (reach_.touches[touch].writes()) {
    for (size_t i = watches; i < reach_.watches.size(); ++i) reach_.watches[i].written = true;
  }
  return replacement;
}

// The mode of a holder's own identity, now that its contents are known.
void Walker::settle_mode(const Holder& holder, size_t index, bool has_views, bool has_writes) {
  const Context& context = holder.outer;
  const TypeRule& rule = holder.rule;
  Touch& touch = reach_.touches[index];
  if (rule.stateful) {
    // Drawing from a generator changes it, so a mark on its container cannot make it In. A model
    // that is only read may well keep one, though.
    const bool in_read_object = context.mode == Mode::in && context.reached == Reached::object;
    touch.mode = context.own_mark ? context.mode : in_read_object ? Mode::in : Mode::inout;
    touch.marked = context.own_mark;
  } else if (context.shallow && rule.kind != Kind::container && rule.kind != Kind::resizable) {
    touch.mode = Mode::in;
  } else if (context.mode != Mode::none) {
    touch.mode = rule.frozen && !context.own_mark ? Mode::in : context.mode;
  } else if (!rule.frozen) {
    const bool is_container = rule.kind == Kind::container;
    const bool follows_arrays = is_container || rule.kind == Kind::parts ? has_writes : has_views;
    touch.mode = context.assigned || follows_arrays ? Mode::inout : Mode::in;
    touch.implied = is_container && !context.assigned;
    touch.by_name = context.by_name && !has_views && !context.shallow;
    has_by_name_ |= touch.by_name;
  }
  touch.constant = !has_views;
}

std::vector<Walker::Item> Walker::items_of(PyObject* container, Digest& digest, bool futures) {
  std::vector<Item> items;
  const nb::object all = readable(container);
  if (const auto known = tables::recall(all.ptr())) return digest = *known, items;
  for_each_item(all.ptr(), [&](PyObject* key, PyObject* item) {
    const auto index = static_cast<int32_t>(digest.size());
    const bool matters = Py_IS_TYPE(item, future_type) ? futures : !is_inert(item);
    if (matters) items.push_back({nb::borrow(key), nb::borrow(item), index});
    digest.add(key, item);
  });
  if (items.empty() && options_.runtime) tables::remember(all.ptr());
  return items;
}

nb::object Walker::visit_items(Holder& holder) {
  const Context& context = holder.outer;
  const bool changes = !holder.rule.frozen && !options_.only_marks;
  const bool snapshot = changes && options_.copies && context.passed && context.mode == Mode::in &&
                        !holder.inner.writer;
  nb::object copy;
  if (options_.frozen.is_valid() && context.passed) {
    copy =
        dict_item(options_.frozen.ptr(), nb::int_(reinterpret_cast<uintptr_t>(holder.value)).ptr());
  }
  const bool is_frozen = copy.is_valid();
  if (snapshot || is_frozen) copy = shallow_copy(is_frozen ? copy.ptr() : holder.value);
  Digest digest;
  const std::vector<Item> items = items_of(copy.is_valid() ? copy.ptr() : holder.value, digest,
                                           context.passed || call_.hints & CodeRule::kTakesResults);
  nb::object replaced;
  for (const Item& item : items) {
    const Name name{item.key, item.index, holder.parent, Name::Step::item};
    if (nb::object other = visit(item.value.ptr(), holder.inner, name); other.is_valid()) {
      if (!replaced.is_valid()) replaced = nb::dict();
      replaced[item.key.is_valid() ? item.key : nb::int_(item.index)] = other;
    }
  }
  if (options_.snapshots.is_valid() && changes && (snapshot || replaced.is_valid())) {
    nb::borrow<nb::list>(options_.snapshots)
        .append(nb::make_tuple(nb::handle(holder.value), shallow_copy(holder.value),
                               replaced.is_valid()));
  }
  if (replaced.is_valid()) {
    if (context.own_mark && context.mode != Mode::in && !holder.rule.frozen) {
      PyErr_Format(PyExc_TypeError,
                   "%s: %U holds marks or futures, so the task would get a copy of it and its "
                   "changes would be lost; mark the items, or pass them apart",
                   name_of(context.mode), reach_.spell(holder.name).ptr());
      throw nb::python_error();
    }
    const nb::object source = copy.is_valid() ? copy : nb::borrow(holder.value);
    if (!PyList_CheckExact(holder.value) && !PyDict_CheckExact(holder.value)) {
      copy = nb::handle(hooks.with_items)(source, replaced);
    } else {
      if (!copy.is_valid()) copy = shallow_copy(holder.value);
      for (const auto [key, item] : nb::borrow<nb::dict>(replaced)) copy[key] = item;
    }
  }

  const bool large = digest.size() > kLargeContainer;
  const Identity owner{holder.value};
  if (snapshot) {
    call_.has_copies = true;
    // `key` keeps the original's digest, which differs from the copy's where items were replaced.
    Watch& watch = reach_.watches.emplace_back(Watch{
        Watch::Of::copy, large, false, copy, is_frozen ? nb::object() : nb::int_(digest.value()),
        nb::borrow(holder.value), digest.value(), owner, holder.name});
    if (replaced.is_valid()) watch.digest = watch.digest_now();
  } else if (changes && holder.inner.watched && !copy.is_valid()) {
    reach_.watches.emplace_back(Watch{Watch::Of::items, large, false, nb::borrow(holder.value),
                                      nb::object(), nb::object(), digest.value(), owner,
                                      holder.name});
  }
  return copy;
}

void Walker::visit_attributes(Holder& holder) {
  const TypeRule& rule = holder.rule;
  Context inner = inside_object(holder.inner);
  inner.by_name |= rule.plain && inner.mode == Mode::none;
  const auto visit_one = [&](Watch::Of of, PyObject* place, PyObject* key, PyObject* value) {
    const Name name{nb::borrow(key), 0, holder.parent, Name::Step::attribute};
    Context context = inner;
    context.watched &= !rule.library || !is_private(key);
    if (context.watched && !rule.frozen) watch_value(of, place, key, value, {holder.value}, name);
    if (!value || context.shallow || rule.parts.is_valid()) return;
    visit(value, context, name);
    static PyObject* const interface = interned("__array_interface__");
    if (key != interface) return;
    visit(nb::handle(hooks.interface_view)(nb::handle(holder.value)).ptr(), context, holder.name);
  };
  for (const nb::object& slot : rule.slots) {
    visit_one(Watch::Of::slot, holder.value, slot.ptr(),
              slot_value(holder.value, slot.ptr()).ptr());
  }
  if (!rule.has_dict) return;
  const nb::object attributes = instance_dict(holder.value);
  std::vector<Item> items;
  items.reserve(static_cast<size_t>(PyDict_Size(attributes.ptr())));
  for_each_item(attributes.ptr(), [&](PyObject* key, PyObject* item) {
    items.push_back({nb::borrow(key), nb::borrow(item), 0});
  });
  if (inner.watched && !rule.frozen) {
    reach_.watches.emplace_back(Watch{Watch::Of::attributes, false, false, attributes, nb::object(),
                                      nb::borrow(holder.value), items.size(),
                                      Identity{holder.value}, holder.name});
  }
  for (const Item& item : items) {
    visit_one(Watch::Of::entry, attributes.ptr(), item.key.ptr(), item.value.ptr());
  }
}

nb::object Walker::visit_parts(Holder& holder) {
  const Kind kind = holder.rule.kind;
  const Context& outer = holder.outer;
  if (outer.shallow && kind == Kind::parts) return {};
  reach_.has_parts = true;
  const nb::object parts = holder.rule.parts(nb::handle(holder.value), outer.mode != Mode::in);
  if (kind == Kind::partial) {  // (function, arguments, keywords), which it passes on
    Context inner = holder.inner;
    nb::dict replaced;
    for (int i = 0; i < 3; ++i) {
      // Its keywords are a dict that nobody else holds.
      const nb::object part = i < 2 ? nb::object(parts[i]) : nb::tuple(parts[2].attr("values")());
      const nb::object other = visit(part.ptr(), inner, holder.name);
      if (other.is_valid()) replaced[nb::int_(i)] = other;
    }
    if (replaced.size() == 0) return {};
    return nb::handle(hooks.with_items)(nb::handle(holder.value), replaced);
  }
  Context inner = inside_object(holder.inner);
  inner.watched &= holder.rule.has_dict;  // other parts are often made for the asking
  // A wrapper that is an argument is an array to its user, not an object that happens to hold one.
  if (holder.rule.library && !PyCallable_Check(holder.value)) inner.reached = outer.reached;
  if (Py_TYPE(parts.ptr()) == reinterpret_cast<PyTypeObject*>(hooks.derived_type)) {
    visit(nb::object(parts.attr("source")).ptr(), inner, holder.name);
    call_.has_placeholders |= outer.passed;
    call_.has_nested_placeholders |= outer.passed;
    if (outer.passed) return parts;
    if (!call_.refreshes.is_valid()) call_.refreshes = nb::list();
    nb::borrow<nb::list>(call_.refreshes).append(parts.attr("get"));
    return {};
  }
  PyObject* all = parts.ptr();
  if (!PyList_CheckExact(all) && !PyTuple_CheckExact(all) && !PyDict_CheckExact(all)) {
    return visit(all, inner, holder.name), nb::object();
  }
  Digest unused;
  for (const Item& item : items_of(all, unused)) {
    const Name name{item.key, item.index, holder.parent, Name::Step::suffix};
    visit(item.value.ptr(), inner, item.key.is_valid() ? name : holder.name);
  }
  return {};
}

// What all kinds share.

void Walker::add_identity(PyObject* value, const Identity& identity, Mode mode,
                          const Context& context, const Name& name) {
  if (options_.only_marks) return;
  reach_.touches.emplace_back(value, identity, name, mode, context).constant = true;
}

bool Walker::heed_writer(const Identity& identity, Late::Of of, PyObject* again, Context& context,
                         const Name& name) {
  if (!options_.runtime) return false;
  nb::object writer = writers::newest(identity, options_.runtime, options_.before);
  if (!writer.is_valid()) return false;
  if (writer.ptr() != context.writer) {  // or else the object around it will be looked at again
    reach_.late.push_back({of, nb::borrow(again), context, name, writer});
    context.writer = writer.ptr();
  }
  context.watched = false;
  return true;
}

void Walker::watch_value(Watch::Of of, PyObject* holder, PyObject* key, PyObject* value,
                         const Identity& owner, Name name) {
  reach_.watches.emplace_back(Watch{of, false, false, nb::borrow(holder), nb::borrow(key),
                                    nb::borrow(value), Digest::of(value), owner, std::move(name)});
}

int32_t Walker::add_name(const Name& name) {
  reach_.names.push_back(name);
  return static_cast<int32_t>(reach_.names.size() - 1);
}

std::pair<int32_t, bool> Walker::enter(PyObject* value, const Context& context, const Name& name) {
  const uint32_t key = key_of(context);
  if (seen_.size() <= kFewSeen) {
    for (size_t i = 0; i < seen_.size(); ++i) {
      if (seen_[i].value.ptr() == value && seen_[i].context == key) return {i, false};
    }
  } else {
    for (size_t i = seen_index_.size(); i < seen_.size(); ++i) {
      seen_index_.emplace(seen_[i].value.ptr(), i);
    }
    for (auto [at, end] = seen_index_.equal_range(value); at != end; ++at) {
      if (seen_[at->second].context == key) return {at->second, false};
    }
  }
  if (depth_ >= kDeepest || seen_.size() >= kMostHolders) {
    if (reach_.limit == Reach::Limit::none) {
      reach_.limit = depth_ >= kDeepest ? Reach::Limit::depth : Reach::Limit::size;
      const Name* root = &name;
      while (root->parent >= 0) root = &reach_.names[root->parent];
      reach_.limit_name = reach_.spell(*root);
    }
    return {-1, false};
  }
  seen_.push_back({nb::borrow(value), {}, key});
  return {seen_.size() - 1, true};
}

void Walker::visit_late(const Late& late, const Name& name, PyObject* result) {
  Context context = late.context;
  context.passed = false;
  context.writer = nullptr;
  switch (late.of) {
    case Late::Of::future:
      visit(result, context, name);
      break;
    case Late::Of::value:
      visit(late.value.ptr(), context, name);
      break;
    case Late::Of::variables:
      note_code(late.value.ptr(), code_rule(late.value.ptr()));
      visit_variables(late.value.ptr(), *code_rule(late.value.ptr()), context);
      break;
    case Late::Of::members:
      meet(late.value.ptr(), true);
      break;
    case Late::Of::stated:
      if (!PyFunction_Check(late.value.ptr())) visit(late.value.ptr(), context, name);
      visit_stated();
  }
  finish_members();
}

void Walker::visit_stated() {
  static PyObject* const name = interned("touches");
  reach_.has_parts = true;
  const nb::object stated = call_.stated();
  const int32_t parent = add_name({nb::borrow(name)});
  Digest unused;
  for (const Item& item : items_of(stated.ptr(), unused)) {
    visit(item.value.ptr(), {}, {{}, item.index, parent, Name::Step::item});
  }
}

void Walker::finish() {
  if (!with_grad_.empty()) finish_tensors();
  for (; settled_ < reach_.touches.size(); ++settled_) {
    const Touch& touch = reach_.touches[settled_];
    if (touch.is_view()) continue;
    accesses_.emplace_back(touch.identity.footprint(), touch.writes()).constant =
        touch.constant && !touch.writes();
    reach_.writes_objects |= touch.writes();
  }
}

}  // namespace tensormap::bindings
