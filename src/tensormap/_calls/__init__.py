"""What a call touches. The walker is native; the rules that it applies are decided here."""

from tensormap._calls import (
    arguments,
    autograd,
    code_rules,
    containers,
    frames,
    members,
    reductions,
    rules,
    wrappers,
)
from tensormap._calls.derived import Derived
from tensormap._native import calls as _native

_native.set_hooks(
    type_rule=rules.type_rule,
    code_rule=code_rules.code_rule,
    member_rule=members.member_rule,
    rule_in_call=code_rules.rule_in_call,
    interface_view=wrappers.interface_view,
    implicit_members=members.implicit_members,
    with_items=containers.with_items,
    with_defaults=arguments.with_defaults,
    open_partial=arguments.open_partial,
    derived_type=Derived,
    part_memory_type=frames.PartMemory,
    reduction=reductions.Reduction.of,
    leaves_of=autograd.leaves_of,
)
