"""A code object as a data-flow graph: where each value that the code uses may come from.

The bytecode is run on sets of `Node`s instead of values, along every branch, loop and exception
handler, until nothing changes. Locals and the stack disappear: a use of `row` becomes an edge
from each expression that may have been assigned to it last. This file alone knows CPython's
instructions, and it knows nothing of arrays.

A later CPython will have instructions that are not listed here. One of those passes on whatever
it takes, so that no alias is lost. If it may store or call, the graph is marked incomplete.
"""

import dis
import enum
import functools
import re
import sys
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any, NamedTuple


class Op(enum.Enum):
    """What a node does. The comments give its `detail`, and then its inputs."""

    PARAMETER = enum.auto()  # name
    GLOBAL = enum.auto()  # name
    CELL = enum.auto()  # name: a closure variable, or what nested code assigns to a local
    CONSTANT = enum.auto()  # value
    IMPORT = enum.auto()  # the module's name with its leading dots, and whether `from` precedes it
    FRESH = enum.auto()  # something new, of which nothing is known
    ATTRIBUTE = enum.auto()  # name; object
    ITEM = enum.auto()  # None; object, key
    EACH = enum.auto()  # the position when unpacking, else None; iterable
    SLICE = enum.auto()
    OPERATOR = enum.auto()  # symbol; operands
    AUGMENTED = enum.auto()  # symbol; target, operand
    DISPLAY = enum.auto()  # "tuple", "list" or "set"; items. Or "dict"; key, value, key...
    FUNCTION = enum.auto()  # code; defaults, keyword defaults, each closure variable
    CALL = enum.auto()  # the keywords' names; callee, arguments
    STAR_CALL = enum.auto()  # None; callee, sequence, mapping
    SUPER = enum.auto()  # None; class, instance
    ADD = enum.auto()  # None; display, key, item
    MERGE = enum.auto()  # None; display, the iterable or mapping that is added to it
    SET_ATTRIBUTE = enum.auto()  # name; object, value (none for a deletion)
    SET_ITEM = enum.auto()  # None; object, key, value
    SET_GLOBAL = enum.auto()  # name; value
    SET_CELL = enum.auto()  # name; value
    RETURN = enum.auto()  # None; value
    YIELD = enum.auto()  # None; value


class Node:
    """An expression or a statement."""

    __slots__ = ("detail", "discarded", "inputs", "op")

    def __init__(self, op: Op, detail: Any, count: int) -> None:
        self.op = op
        self.detail = detail
        self.inputs: list[set[Node]] = [set() for _ in range(count)]
        self.discarded = False  # a call made for its effect alone


class Flow(NamedTuple):
    nodes: tuple[Node, ...]
    # Each use of a global or closure variable, with the attributes that directly follow it.
    uses: tuple[tuple[Node, tuple[str, ...]], ...]
    complete: bool


Sources = frozenset[Node]

_NOTHING: Sources = frozenset()
_NULL: Sources = frozenset({Node(Op.FRESH, None, 0)})  # the spare slot of a call
_NULL_COMES_FIRST = sys.version_info < (3, 13)
_ITERATOR = -1 if sys.version_info < (3, 15) else -2  # since then, a loop's index lies above it
_FAST = re.compile(r"(LOAD|STORE|DELETE)_FAST")
_JUMPS = frozenset(getattr(dis, "hasjump", dis.hasjrel + dis.hasjabs))
_NEVER_FALLS_THROUGH = re.compile(
    r"RETURN_(VALUE|CONST)|RAISE_VARARGS|RERAISE|JUMP(_FORWARD|_BACKWARD.*)?"
)
_ONLY_MOVES_THE_TOP = re.compile(  # pops, or pushes something new
    r"(POP|JUMP|LOAD)_.*|END_(FOR|ASYNC_FOR)|RAISE_VARARGS|RERAISE|PUSH_EXC_INFO|(STORE|DELETE)_NAME"
)
_COMPUTES = re.compile(r".*_OP|UNARY_.*|TO_BOOL|FORMAT_.*|CONVERT_VALUE|BUILD_STRING")
_MAY_WRITE = re.compile(r"(STORE|DELETE|CALL|BINARY|INPLACE)(?!_INTRINSIC)")


@functools.lru_cache(maxsize=4096)
def flow_of(code: CodeType) -> Flow:
    interpreter = _Interpreter(code)
    try:
        interpreter.run()
    except (IndexError, KeyError, ValueError):  # a later CPython, whose stack we misread
        interpreter.complete = False
    return interpreter.flow()


def parameters_of(code: CodeType) -> tuple[str, ...]:
    """The positional ones, the keyword-only ones, `*args`, `**kwargs`."""
    starred = (code.co_flags & 0b1100).bit_count()
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]


def with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_nested(constant)


def names_in(code: CodeType) -> set[str]:
    """The globals and attributes that some code names, the functions inside it included."""
    return {name for inner in with_nested(code) for name in inner.co_names}


class _State(NamedTuple):
    stack: list[Sources]
    locals: dict[str, Sources]


class _Interpreter:
    def __init__(self, code: CodeType) -> None:
        self.code = code
        listed = list(dis.get_instructions(code))
        self.instructions = listed
        self.position = {instruction.offset: i for i, instruction in enumerate(listed)}
        self.handlers = {
            offset: entry
            for entry in dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
            for offset in range(entry.start, entry.end, 2)
        }
        self.nodes: dict[tuple[int, Op, object], Node] = {}
        self.cell_stores: dict[int, tuple[str, Sources]] = {}
        self.entries: dict[int, _State] = {}  # by offset, for the targets of jumps
        self.pending: set[int] = set()
        self.complete = True
        self.offset = -1
        self.stack: list[Sources] = []
        self.locals: dict[str, Sources] = {}
        self.keywords: tuple[str, ...] = ()

    def run(self) -> None:
        self.locals = {p: self.node(Op.PARAMETER, p, tag=p) for p in parameters_of(self.code)}
        self.reach(0, [])
        while self.pending:
            start = min(self.pending)
            self.pending.remove(start)
            entry = self.entries[start]
            self.stack, self.locals = list(entry.stack), dict(entry.locals)
            self.run_block(self.position[start])

    def run_block(self, first: int) -> None:
        for index in range(first, len(self.instructions)):
            instruction = self.instructions[index]
            self.offset = instruction.offset
            if index > first and instruction.is_jump_target:
                self.reach(self.offset, self.stack)
                return
            if handler := self.handlers.get(self.offset):
                pushed = [self.node(Op.FRESH)] * (1 + handler.lasti)
                # A generator expression's handler outlasts its iterator, since 3.15.
                kept = self.resized(handler.depth - len(self.stack))
                self.reach(handler.target, kept + pushed)
            # END_ASYNC_FOR names an offset only for monitoring.
            if instruction.opcode in _JUMPS and instruction.opname != "END_ASYNC_FOR":
                self.reach(instruction.argval, self.resized(_effect(instruction, jump=True)))
            self.step(instruction)
            if _NEVER_FALLS_THROUGH.fullmatch(instruction.opname):
                return

    def reach(self, offset: int, stack: list[Sources]) -> None:
        """Add one more way to get to `offset`, and go on from there if that is news."""
        state = _State(list(stack), dict(self.locals))
        known = self.entries.get(offset)
        if known is not None:
            state.stack[:] = [a | b for a, b in zip(known.stack, stack, strict=True)]
            for name, sources in known.locals.items():
                state.locals[name] = sources | state.locals.get(name, _NOTHING)
        if state != known:
            self.entries[offset] = state
            self.pending.add(offset)

    def flow(self) -> Flow:
        ordered = sorted(self.nodes.items(), key=lambda entry: entry[0][0])
        uses = []
        for (offset, op, _), node in ordered:
            if op is Op.FUNCTION:  # it may be called after its variables were assigned again
                for captured, name in zip(node.inputs[2:], node.detail.co_freevars, strict=True):
                    for stored_at, (stored, sources) in self.cell_stores.items():
                        if stored == name and stored_at > offset and not _runs_at_once(node.detail):
                            captured |= sources
            elif op in (Op.CALL, Op.STAR_CALL):
                node.discarded = next(self.after(offset)).opname == "POP_TOP"
            elif op in (Op.GLOBAL, Op.CELL) and offset >= 0:
                uses.append((node, self.attributes_after(offset)))
        return Flow(tuple(node for _, node in ordered), tuple(uses), self.complete)

    def after(self, offset: int) -> Any:
        later = range(self.position[offset] + 1, len(self.instructions))
        return (i for i in map(self.instructions.__getitem__, later) if i.opname != "EXTENDED_ARG")

    def attributes_after(self, offset: int) -> tuple[str, ...]:
        names = []
        for instruction in self.after(offset):
            if instruction.opname not in ("LOAD_ATTR", "LOAD_METHOD"):
                break
            names.append(instruction.argval)
        return tuple(names)

    def node(self, op: Op, detail: Any = None, *inputs: Sources, tag: object = None) -> Sources:
        """The current instruction's node, which gains these inputs."""
        key = self.offset, op, tag
        if key not in self.nodes:
            self.nodes[key] = Node(op, detail, len(inputs))
        node = self.nodes[key]
        for known, sources in zip(node.inputs, inputs, strict=True):
            known |= sources - _NULL
        return frozenset({node})

    def push(self, op: Op, detail: Any = None, *inputs: Sources, tag: object = None) -> None:
        self.stack.append(self.node(op, detail, *inputs, tag=tag))

    def pop(self, count: int) -> list[Sources]:
        """The top `count` values, the deepest first."""
        return [self.stack.pop() for _ in range(count)][::-1]

    def resized(self, effect: int) -> list[Sources]:
        if effect > 0:
            return self.stack + [self.node(Op.FRESH)] * effect
        return self.stack[: len(self.stack) + effect]

    def step(self, instruction: dis.Instruction) -> None:
        name, effect = instruction.opname, _effect(instruction, jump=False)
        if (
            self.variable(instruction, effect)
            or self.access(instruction, effect)
            or self.build(instruction, effect)
            or self.call(instruction, effect)
            or self.control(instruction)
        ):
            return
        if _ONLY_MOVES_THE_TOP.fullmatch(name):
            self.stack = self.resized(effect)
        elif _COMPUTES.fullmatch(name):
            self.push(Op.OPERATOR, name, *self.pop(1 - effect))
        else:
            self.complete &= not _MAY_WRITE.match(name)
            taken = self.pop(min(1 - effect, len(self.stack))) if effect < 0 else []
            if taken:
                self.stack.append(_union(taken))
            self.stack += [_union(self.stack[-2 if name == "MATCH_KEYS" else -1 :])] * effect

    # Each of the following runs an instruction of its kind, and says whether this was one.

    def variable(self, instruction: dis.Instruction, effect: int) -> bool:
        opname, name = instruction.opname, instruction.argval
        match opname:
            case _ if actions := _FAST.findall(opname):  # two at once, since 3.13
                names = name if isinstance(name, tuple) else (name,)
                for action, local in zip(actions, names, strict=True):
                    if action == "LOAD":
                        self.stack.append(self.locals.get(local, _NOTHING))
                    else:
                        self.locals[local] = self.stack.pop() if action == "STORE" else _NOTHING
            case "LOAD_GLOBAL" | "LOAD_NAME":
                self.push(Op.GLOBAL, name)
                if effect == 2:
                    self.stack.insert(len(self.stack) - _NULL_COMES_FIRST, _NULL)
            case "LOAD_DEREF" | "LOAD_CLASSDEREF" | "LOAD_FROM_DICT_OR_DEREF":
                self.pop(1 - effect)
                self.stack.append(self.node(Op.CELL, name) | self.locals.get(name, _NOTHING))
            case "STORE_DEREF" | "DELETE_DEREF":
                value = _union(self.pop(-effect))
                if name in self.code.co_freevars:
                    self.node(Op.SET_CELL, name, value)
                else:
                    self.locals[name] = value
                    self.cell_stores[self.offset] = name, value
            case "STORE_GLOBAL" | "DELETE_GLOBAL":
                self.node(Op.SET_GLOBAL, name, _union(self.pop(-effect)))
            case "LOAD_CONST" | "LOAD_SMALL_INT":
                self.push(Op.CONSTANT, name)
            case "LOAD_COMMON_CONSTANT" if sys.version_info >= (3, 15) and not callable(name):
                self.push(Op.CONSTANT, name)  # None, True and a few more
            case "IMPORT_NAME":
                (level,), (wanted,) = self.pop(2)
                self.push(Op.IMPORT, ("." * level.detail + name, bool(wanted.detail)))
            case _:
                return False
        return True

    def access(self, instruction: dis.Instruction, effect: int) -> bool:
        opname, name, symbol = instruction.opname, instruction.argval, instruction.argrepr
        match opname:
            case "LOAD_ATTR" | "LOAD_METHOD" | "LOAD_SPECIAL":
                self.push(Op.ATTRIBUTE, symbol if opname == "LOAD_SPECIAL" else name, *self.pop(1))
                self.stack += [_NULL] * effect
            case "LOAD_SUPER_ATTR":
                self.push(Op.ATTRIBUTE, name, self.node(Op.SUPER, None, *self.pop(3)[1:]))
                self.stack += [_NULL] * (effect + 2)
            case "IMPORT_FROM":
                self.push(Op.ATTRIBUTE, name, self.stack[-1])
            case "STORE_ATTR" | "DELETE_ATTR":
                *value, target = self.pop(-effect)
                self.node(Op.SET_ATTRIBUTE, name, target, _union(value))
            case "BINARY_SUBSCR" | "BINARY_OP" if opname == "BINARY_SUBSCR" or symbol == "[]":
                self.push(Op.ITEM, None, *self.pop(2))
            case "BINARY_OP":
                self.push(Op.AUGMENTED if symbol[-1] == "=" else Op.OPERATOR, symbol, *self.pop(2))
            case "BINARY_SLICE":
                self.push(Op.ITEM, None, self.pop(3)[0], self.node(Op.SLICE))
            case "STORE_SUBSCR" | "DELETE_SUBSCR":
                *value, target, key = self.pop(-effect)
                self.node(Op.SET_ITEM, None, target, key, _union(value))
            case "STORE_SLICE":
                stored, target, _, _ = self.pop(4)
                self.node(Op.SET_ITEM, None, target, self.node(Op.SLICE), stored)
            case "FOR_ITER" | "GET_ANEXT":
                self.push(Op.EACH, None, self.stack[_ITERATOR if opname == "FOR_ITER" else -1])
            case "UNPACK_SEQUENCE" | "UNPACK_EX":
                self.unpack(effect + 1, name & 0xFF if opname == "UNPACK_EX" else effect + 1)
            case _:
                return False
        return True

    def unpack(self, count: int, starred: int) -> None:
        packed = self.stack.pop()
        for position in reversed(range(count)):
            item = self.node(
                Op.EACH, position if position < starred else None, packed, tag=position
            )
            if position == starred:
                item, each = self.node(Op.DISPLAY, "list"), item
                self.node(Op.ADD, None, item, _NOTHING, each)
            self.stack.append(item)

    def build(self, instruction: dis.Instruction, effect: int) -> bool:
        opname, arg = instruction.opname, instruction.arg or 0
        match opname:
            case "BUILD_TUPLE" | "BUILD_LIST" | "BUILD_SET":
                self.push(Op.DISPLAY, opname.removeprefix("BUILD_").lower(), *self.pop(arg))
            case "BUILD_MAP":
                self.push(Op.DISPLAY, "dict", *self.pop(2 * arg))
            case "BUILD_CONST_KEY_MAP":
                *values, (keys,) = self.pop(arg + 1)
                constants = [
                    self.node(Op.CONSTANT, key, tag=i) for i, key in enumerate(keys.detail)
                ]
                pairs = zip(constants, values, strict=True)
                self.push(Op.DISPLAY, "dict", *(part for pair in pairs for part in pair))
            case "BUILD_SLICE":
                self.pop(1 - effect)
                self.push(Op.SLICE)
            case "LIST_APPEND" | "SET_ADD" | "MAP_ADD":
                *key, item = self.pop(-effect)
                self.node(Op.ADD, None, self.stack[-arg], _union(key), item)
            case "LIST_EXTEND" | "SET_UPDATE" | "DICT_UPDATE" | "DICT_MERGE":
                added = self.stack.pop()
                self.node(Op.MERGE, None, self.stack[-arg], added)
            case "MAKE_FUNCTION":
                *attributes, (code,) = self.pop(1 - effect)
                defaults = [attributes.pop(0) if arg & flag else _NOTHING for flag in (1, 2)]
                captured = map(self.captured, code.detail.co_freevars)
                self.push(Op.FUNCTION, code.detail, *defaults, *captured)
            case "SET_FUNCTION_ATTRIBUTE":
                attribute, functions = self.pop(2)
                for function in functions if arg in (1, 2) else ():
                    function.inputs[arg - 1] |= attribute
                self.stack.append(functions)
            case _:
                return False
        return True

    def captured(self, name: str) -> Sources:
        return self.locals.get(name, _NOTHING)

    def call(self, instruction: dis.Instruction, effect: int) -> bool:
        arg = instruction.arg or 0
        match instruction.opname:
            case "PUSH_NULL":
                self.stack.append(_NULL)
            case "PRECALL":
                pass
            case "KW_NAMES":
                self.keywords = self.code.co_consts[arg]
            case "CALL" | "CALL_KW":
                if instruction.opname == "CALL_KW":
                    (names,) = self.stack.pop()
                    self.keywords = names.detail
                self.push(Op.CALL, self.keywords, *(s for s in self.pop(arg + 2) if s != _NULL))
                self.keywords = ()
            case "CALL_FUNCTION_EX":
                callee, sequence, *mapping = (s for s in self.pop(1 - effect) if s != _NULL)
                self.push(Op.STAR_CALL, None, callee, sequence, _union(mapping))
            case _:
                return False
        return True

    def control(self, instruction: dis.Instruction) -> bool:
        arg = instruction.arg or 0
        match instruction.opname:
            case "COPY":
                self.stack.append(self.stack[-arg])
            case "SWAP":
                self.stack[-1], self.stack[-arg] = self.stack[-arg], self.stack[-1]
            case "BEFORE_WITH" | "BEFORE_ASYNC_WITH":
                manager = self.stack.pop()
                self.push(Op.ATTRIBUTE, "__exit__", manager, tag=1)
                self.push(Op.CALL, (), self.node(Op.ATTRIBUTE, "__enter__", manager))
            case "RETURN_GENERATOR":
                self.push(Op.FRESH)
            case "RETURN_VALUE":
                self.node(Op.RETURN, None, self.stack.pop())
            case "YIELD_VALUE":
                self.node(Op.YIELD, None, self.stack.pop())
                self.push(Op.FRESH)
            case "GET_YIELD_FROM_ITER":
                self.node(Op.YIELD, None, self.node(Op.EACH, None, self.stack[-1]))
            case "GET_ITER" if arg:  # the same, since 3.15
                self.node(Op.YIELD, None, self.node(Op.EACH, None, self.stack[-1]))
                self.push(Op.FRESH)
            case _:
                return False
        return True


def _effect(instruction: dis.Instruction, jump: bool) -> int:
    return dis.stack_effect(instruction.opcode, instruction.arg, jump=jump)


def _union(values: Iterable[Sources]) -> Sources:
    return _NOTHING.union(*values)


def _runs_at_once(code: CodeType) -> bool:
    return code.co_name in ("<listcomp>", "<setcomp>", "<dictcomp>")
