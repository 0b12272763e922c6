#include "bindings/calls/call.h"

#include "bindings/calls/objects.h"

namespace tensormap::bindings {

const char* name_of(Reached reached) {
  constexpr const char* names[] = {"argument", "object", "closure", "global"};
  return names[static_cast<int>(reached)];
}

int Reach::traverse(visitproc visit, void* arg) const {
  for (const Touch& touch : touches) Py_VISIT(touch.value.ptr());
  for (const Watch& watch : watches) {
    Py_VISIT(watch.holder.ptr());
    Py_VISIT(watch.old.ptr());
  }
  for (const Late& each : late) {
    Py_VISIT(each.value.ptr());
    Py_VISIT(each.producer.ptr());
  }
  return 0;
}

int Call::traverse(visitproc visit, void* arg) const {
  for (const nb::object* member : {&fn, &args, &stated, &reductions, &refreshes})
    Py_VISIT(member->ptr());
  return reach.traverse(visit, arg);
}

nb::list touches_to_python(const Reach& reach) {
  nb::list touches;
  for (const Touch& touch : reach.touches) {
    const nb::object identity =
        touch.is_view() ? nb::none() : nb::object(touch.identity.to_python());
    touches.append(nb::make_tuple(touch.value, name_of(touch.mode), touch.marked,
                                  reach.spell(touch.name), name_of(touch.reached), identity,
                                  touch.implied, touch.assigned));
  }
  return touches;
}

nb::object watch_to_python(const Reach& reach, const Watch& watch) {
  Watch copy = watch;
  copy.name = {reach.spell(watch.name)};
  return nb::cast(std::move(copy));
}

std::pair<nb::object, nb::dict> split_arguments(nb::handle values, nb::handle kwnames) {
  const size_t keywords = kwnames.is_valid() ? nb::len(kwnames) : 0;
  const size_t positional = nb::len(values) - keywords;
  nb::dict kwargs;
  for (size_t i = 0; i < keywords; ++i) kwargs[kwnames[i]] = values[positional + i];
  return {checked(PyTuple_GetSlice(values.ptr(), 0, static_cast<Py_ssize_t>(positional))), kwargs};
}

nb::tuple to_python(const Call& call, std::span<const Reach* const> gained) {
  const Reach& own = call.reach;
  nb::list touches, watches, futures;
  const auto add = [&](const Reach& reach) {
    touches.extend(touches_to_python(reach));
    for (const Watch& watch : reach.watches) watches.append(watch_to_python(reach, watch));
  };
  add(own);
  for (const Reach* reach : gained) add(*reach);
  for (const Late& late : own.late) {
    if (late.of != Late::Of::future) continue;
    const Mode mode = late.context.mode;
    futures.append(
        nb::make_tuple(late.value, mode == Mode::none ? nb::none() : nb::cast(name_of(mode)),
                       own.spell(late.name), late.context.passed, late.context.assigned));
  }
  const auto [args, kwargs] = split_arguments(call.args, call.kwnames);
  return nb::make_tuple(call.fn, args, kwargs, touches, futures, watches,
                        call.reductions.is_valid() ? call.reductions : nb::list(), call.priority,
                        or_none(call.threads), limit_to_python(own),
                        own.on_device < 0 ? nb::none() : nb::object(touches[own.on_device]),
                        call.stated.is_valid());
}

nb::object limit_to_python(const Reach& reach) {
  if (reach.limit == Reach::Limit::none) return nb::none();
  constexpr const char* kinds[] = {"", "depth", "size", "name", "module"};
  return nb::make_tuple(kinds[static_cast<int>(reach.limit)], reach.limit_name);
}

}  // namespace tensormap::bindings
