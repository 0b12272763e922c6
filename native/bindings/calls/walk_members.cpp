// The walker, on the members of the user's classes and modules.
//
// A class is never walked as an object is: it holds all its methods, and data that most tasks do
// not use. A member counts only where code names it. But `s.step()` does not say what class `s`
// has. So the walk keeps two lists, of the classes and modules that it has met, and of the code,
// and looks up each attribute name of the one in each of the other. A method that turns up is more
// code. Data is taken as a global is: read, or written if the code writes an attribute of that
// name.
#include <algorithm>

#include "bindings/calls/walker.h"
#include "bindings/calls/writers.h"

namespace tensormap::bindings {
namespace {

struct SpecialNames {
  PyObject *init = interned("__init__"), *post_init = interned("__post_init__");
  PyObject *create = interned("__new__"), *cls = interned("__class__");
  PyObject *dict = interned("__dict__"), *function = interned("__func__");
  PyObject *getter = interned("fget"), *setter = interned("fset");
};

const SpecialNames& special() {
  static const SpecialNames names;
  return names;
}

PyTypeObject* as_type(PyObject* type) { return reinterpret_cast<PyTypeObject*>(type); }

nb::tuple bases_of(PyObject* type) { return nb::borrow<nb::tuple>(as_type(type)->tp_mro); }

Name name_of_space(PyObject* space) {
  PyObject* name =
      PyType_Check(space) ? PyType_GetName(as_type(space)) : PyModule_GetNameObject(space);
  return {checked(name)};
}

// All but Python's own, such as `__doc__`.
std::vector<nb::object> ordinary_names(PyObject* space) {
  std::vector<nb::object> names;
  const auto add = [&](PyObject* key, PyObject*) {
    if (!PyUnicode_CheckExact(key) || PyUnicode_GET_LENGTH(key) == 0) return;
    const bool is_special = PyUnicode_GET_LENGTH(key) > 1 && PyUnicode_READ_CHAR(key, 0) == '_' &&
                            PyUnicode_READ_CHAR(key, 1) == '_';
    if (!is_special) names.push_back(nb::borrow(key));
  };
  if (PyModule_Check(space)) return for_each_item(PyModule_GetDict(space), add), names;
  for (const nb::handle base : bases_of(space)) {
    if (implicit_members(base.ptr()).is_valid()) for_each_item(as_type(base.ptr())->tp_dict, add);
  }
  return names;
}

// Numbers, loggers, locks and the like, where it makes no difference what the code does to them.
bool holds_nothing(PyObject* value) {
  if (PyArray_CheckExact(value)) return false;
  if (is_inert(value) || is_definition(value)) return true;
  const auto rule = type_rule(value);
  return rule->kind == Kind::atom || (rule->kind == Kind::opaque && !rule->stateful);
}

// What a method reaches is no part of the object that the walk happens to be in.
struct KeptCounts {
  KeptCounts(size_t& of_views, size_t& of_writes) : views(of_views), writes(of_writes) {}
  ~KeptCounts() { views = old_views, writes = old_writes; }

  size_t &views, &writes;
  const size_t old_views = views, old_writes = writes;
};

}  // namespace

void Walker::meet_value(PyObject* value) {
  if (is_namespace(value)) {
    meet(value, true);
    if (PyType_Check(value)) visit_definitions(value, special().init);  // anything may call it
    return;
  }
  // A late walk need not find again what the methods of a known class name.
  const auto is_alike = [&](const Touch& touch) {
    return Py_IS_TYPE(touch.value.ptr(), Py_TYPE(value));
  };
  if (Py_TYPE(value) == last_type_) return;
  last_type_ = Py_TYPE(value);
  if (options_.first && std::ranges::any_of(options_.first->touches, is_alike)) return;
  meet(reinterpret_cast<PyObject*>(Py_TYPE(value)), false);
}

void Walker::meet(PyObject* space, bool bare) {
  if (options_.only_marks || !call_.fn.is_valid() || call_.fn.is_none()) return;
  for (Space& known : spaces_) {
    if (known.value.ptr() == space) return void(known.bare |= bare);
  }
  const nb::object implicit = implicit_members(space);
  if (!implicit.is_valid()) return;
  if (spaces_.empty()) {  // the task's own code is noted only now that it matters
    nb::object own = nb::borrow(
        PyMethod_Check(call_.fn.ptr()) ? PyMethod_GET_FUNCTION(call_.fn.ptr()) : call_.fn.ptr());
    for (int i = 0; i < kMostWrappers && own.is_valid() && PyFunction_Check(own.ptr()); ++i) {
      note_code(own.ptr(), code_rule(own.ptr()));
      own = wrapped_by(own.ptr());
    }
  }
  const KeptCounts kept(views_, unmarked_writes_);
  const auto index = static_cast<uint32_t>(spaces_.size());
  spaces_.push_back({nb::borrow(space), bare});
  for (size_t i = 0, count = code_.size(); i < count; ++i) visit_named(index, *code_[i].rule);
  for (const nb::handle name : nb::borrow<nb::tuple>(implicit))
    visit_definitions(space, name.ptr());

  // An earlier task may give it attributes that it lacks so far.
  const auto heed = [&](PyObject* owner) {
    if (!options_.runtime || !writers::newest_id({owner}, options_.runtime)) return;
    Context context{.reached = Reached::global};
    add_identity(owner, {owner}, Mode::in, context, name_of_space(owner));
    heed_writer({owner}, Late::Of::members, space, context, name_of_space(owner));
  };
  if (code_.empty()) return;
  if (PyModule_Check(space)) return heed(space);
  for (const nb::handle base : bases_of(space)) {
    if (PyType_HasFeature(as_type(base.ptr()), Py_TPFLAGS_HEAPTYPE)) heed(base.ptr());
  }
}

void Walker::note_code(PyObject* function, std::shared_ptr<const CodeRule> rule) {
  const auto is_it = [&](const Code& code) { return code.rule == rule; };
  if (rule->attributes.empty() || std::ranges::any_of(code_, is_it)) return;
  const CodeRule& noted = *rule;
  code_.push_back({nb::borrow(function), std::move(rule)});
  const KeptCounts kept(views_, unmarked_writes_);
  for (uint32_t i = 0, count = static_cast<uint32_t>(spaces_.size()); i < count; ++i)
    visit_named(i, noted);
}

void Walker::visit_named(uint32_t index, const CodeRule& rule) {
  PyObject* space = spaces_[index].value.ptr();
  const bool is_module = PyModule_Check(space);
  for (const Attribute& attribute : rule.attributes) {
    PyObject* name = attribute.name.ptr();
    if (name == Py_None || (is_module && name == special().dict)) {
      for (const nb::object& each : ordinary_names(space)) visit_name(index, each.ptr(), false);
    } else if (name == special().cls && !is_module) {
      spaces_[index].bare = true;
      if (attribute.effect == Effect::write)
        change_class(space, {.shallow = call_.stated.is_valid()});
    } else if (is_module ? dict_item(PyModule_GetDict(space), name).is_valid()
                         : nb::type_lookup(nb::handle(space), attribute.name).is_valid()) {
      visit_name(index, name, true);
    }
  }
}

void Walker::visit_name(uint32_t index, PyObject* name, bool named) {
  PyObject* space = spaces_[index].value.ptr();
  if (PyType_Check(space) && visit_definitions(space, name)) return;
  for (Datum& known : data_) {
    if (known.space == index && known.name.ptr() == name) return void(known.named |= named);
  }
  data_.push_back({index, nb::borrow(name), named});
}

// Visits a class's methods or properties of this name. False if the name is that of data, or of
// nothing. `__init__` stands for all that makes an instance.
bool Walker::visit_definitions(PyObject* type, PyObject* name) {
  if (options_.only_marks) return true;
  const KeptCounts kept(views_, unmarked_writes_);
  if (name == special().init) {
    for (PyObject* other : {special().create, special().post_init})
      visit_each_definition(type, other);
  }
  return visit_each_definition(type, name);
}

bool Walker::visit_each_definition(PyObject* type, PyObject* name) {
  const Context context{
      .mode = Mode::in, .reached = Reached::global, .shallow = call_.stated.is_valid()};
  bool is_overridden = false;
  for (const nb::handle base : bases_of(type)) {
    if (!PyType_HasFeature(as_type(base.ptr()), Py_TPFLAGS_HEAPTYPE)) {
      if (nb::type_lookup(base, nb::handle(name)).is_valid()) return true;
      continue;
    }
    nb::object member = dict_item(as_type(base.ptr())->tp_dict, name);
    if (!member.is_valid()) continue;
    if (!implicit_members(base.ptr()).is_valid()) return true;
    const PyTypeObject* kind = Py_TYPE(member.ptr());
    if (kind == &PyProperty_Type) {
      visit(nb::getattr(member, special().setter).ptr(), context, {});
      member = nb::getattr(member, special().getter);
    } else if (kind == &PyClassMethod_Type || kind == &PyStaticMethod_Type) {
      member = nb::getattr(member, special().function);
    } else if (kind != &PyFunction_Type) {
      return is_overridden || kind == &PyMemberDescr_Type || kind == &PyGetSetDescr_Type;
    }
    visit(member.ptr(), context, {});
    if (!PyFunction_Check(member.ptr())) return true;
    if (kind == &PyClassMethod_Type) {
      const auto rule = code_rule(member.ptr());
      if (rule->positional && rule->parameters[0].written && !rule->parameters[0].doubtful)
        change_class(type, context);
      meet(type, true);
    }
    // One that calls `super()` has a closure, as has a decorator's wrapper.
    if (!PyFunction_GET_CLOSURE(member.ptr())) return true;
    is_overridden = true;
  }
  return is_overridden;
}

// The task assigns attributes of this class or module.
void Walker::change_class(PyObject* space, const Context& around) {
  if (around.shallow || !implicit_members(space).is_valid()) return;
  add_identity(space, {space}, Mode::inout, {.reached = Reached::global}, name_of_space(space));
}

void Walker::finish_members() {
  if (!data_.empty()) visit_class_data();
  if (std::exchange(has_by_name_, false)) settle_by_name();
}

// `self.t += 1` changes an object, but not the options in `self.options`, which others may share.
void Walker::settle_by_name() {
  std::unordered_map<Identity, Mode> known;  // a late walk has not met all of the code
  for (const Touch& touch :
       options_.first ? std::span(options_.first->touches) : std::span<const Touch>()) {
    if (touch.by_name) known.emplace(touch.identity, touch.mode);
  }
  for (Touch& touch : std::span(reach_.touches).subspan(settled_)) {
    if (!touch.by_name) continue;
    const auto found = known.find(touch.identity);
    const bool writes = !options_.first        ? code_changes(touch)
                        : found != known.end() ? found->second != Mode::in
                                               : touch.writes();
    touch.mode = writes ? Mode::inout : Mode::in;
    touch.assigned = writes;
    touch.implied &= !writes;
  }
}

bool Walker::code_changes(const Touch& touch) const {
  const auto any_attribute = [&](auto test) {
    return std::ranges::any_of(
        code_, [&](const Code& code) { return std::ranges::any_of(code.rule->attributes, test); });
  };
  const auto leads_to_it = [&](const Attribute& attribute) {
    if (attribute.name.is_none() || attribute.name.ptr() == special().dict) return true;
    for (const Name* name = &touch.name; name->parent >= 0; name = &reach_.names[name->parent]) {
      if (name->step == Name::Step::attribute && name->key.is(attribute.name)) return true;
    }
    return false;
  };
  const auto writes = [&](const Attribute& attribute) {
    return (attribute.surely_written || (attribute.perhaps_written && touch.assigned)) &&
           leads_to_it(attribute);
  };
  if (any_attribute(writes)) return true;

  // Or a method of its own changes it, and gives a result, so that the call looked like a read.
  PyTypeObject* type = Py_TYPE(touch.value.ptr());
  if (!PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) || !any_attribute(leads_to_it)) return false;
  const auto rule = type_rule(touch.value.ptr());
  if (!rule->plain) return touch.assigned;
  const auto changes = [&](nb::handle name) {
    return !name.is_none() && rule->member(type, name).writes;
  };
  for (const nb::handle name : implicit_members(reinterpret_cast<PyObject*>(type))) {
    if (touch.assigned && changes(name)) return true;
  }
  return any_attribute([&](const Attribute& attribute) { return changes(attribute.name); });
}

void Walker::visit_class_data() {
  // One that is hidden so far may show in an instance that a later one leads to.
  for (bool again = true; std::exchange(again, false);) {
    for (size_t i = 0; i < data_.size(); ++i) {
      if (data_[i].visited || is_hidden(data_[i])) continue;
      data_[i].visited = true;
      const size_t seen = seen_.size();
      visit_datum(Datum(data_[i]));
      again |= seen_.size() > seen;
    }
  }
}

// Whether each instance that was met has an attribute of its own, as over a dataclass's default.
bool Walker::is_hidden(const Datum& datum) const {
  const Space& space = spaces_[datum.space];
  if (space.bare) return false;
  bool any = false;
  for (const Seen& seen : seen_) {
    if (!Py_IS_TYPE(seen.value.ptr(), as_type(space.value.ptr()))) continue;
    if (!own_attribute(seen.value.ptr(), datum.name.ptr()).is_valid()) return false;
    any = true;
  }
  return any;
}

void Walker::visit_datum(const Datum& datum) {
  const nb::object space = spaces_[datum.space].value;
  const nb::object value = own_attribute(space.ptr(), datum.name.ptr());
  if (!value.is_valid()) return;
  Context context{
      .reached = Reached::global, .watched = datum.named, .shallow = call_.stated.is_valid()};
  Name name = name_of_space(space.ptr());
  take_attribute(space.ptr(), datum.name, value, false, {Late::Of::members, space.ptr()}, context,
                 name);
  if (context.shallow && !is_definition(value.ptr())) return;
  context.mode = Mode::in;
  visit_callable(value.ptr(),
                 holds_nothing(value.ptr()) ? context : context.after(effect_on(datum)), name);
}

Effect Walker::effect_on(const Datum& datum) const {
  PyObject* fn = call_.fn.ptr();
  Effect effect = Effect::read;
  for (size_t i = 0; i < code_.size() && effect != Effect::write; ++i) {
    const Code& code = code_[i];
    Effect guess = Effect::read;
    for (const Attribute& attribute : code.rule->attributes) {
      if (attribute.name.is(datum.name) || attribute.name.is_none())
        guess = std::max(guess, attribute.effect);
    }
    // The task's own code is followed into the methods that it calls, given the call's values.
    const bool is_own =
        code.function.ptr() == (PyMethod_Check(fn) ? PyMethod_GET_FUNCTION(fn) : fn);
    if (code.rule->guesses && (is_own || guess != Effect::read)) {
      guess = static_cast<Effect>(
          nb::cast<int>(rule_in_call(code.function.ptr()).attr("effect_on")(datum.name)));
    }
    effect = std::max(effect, guess);
  }
  return effect;
}

}  // namespace tensormap::bindings
