"""Running tasks: futures, failures, the `with` block and capture. Observers plug in here."""

import os

from tensormap._calls import autograd, reductions
from tensormap._native.calls import hide_frames_under
from tensormap._native.runtime import set_hooks
from tensormap._runtime import future, inherited, inline, kernels, races

set_hooks(
    future_type=future.LocalFuture,
    div_grad=kernels.KERNEL,
    call_now=inline.call_now,
    fill_in=inline.fill_in,
    outside_result=inline.outside_result,
    with_originals=inline.with_originals,
    announce_writes=inline.announce_writes,
    refuse_device=inline.refuse_device,
    fold=reductions.fold,
    captures=inherited.captures,
    capture_torch=inherited.capture_torch,
    run_inside=inherited.run_inside,
    changed=races.changed,
    unordered=races.unordered,
    limit_met=races.limit_met,
    only_holders_of_base=autograd.only_holders_of_base,
    nothing=lambda: None,
)

_package = os.path.dirname(os.path.dirname(inline.call_now.__code__.co_filename))
hide_frames_under(
    (
        *(os.path.join(_package, name, "") for name in ("_calls", "_runtime", "distributed")),
        os.path.join(_package, "_api.py"),
        os.path.join(_package, "_parallel", "decorator.py"),
    )
)
