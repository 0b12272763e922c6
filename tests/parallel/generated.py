"""Random NumPy functions, and a comparison of tm.parallel with plain NumPy on them.

`python tests/parallel/generated.py FIRST LAST [large]` tries a range of seeds.
"""

import ast
import linecache
import random
import re
import sys
import warnings
from collections import Counter
from contextlib import contextmanager, nullcontext

import numpy as np

import tensormap as tm
from tensormap._native import fused

DTYPES = [*"?bBhHiIlLqefdgFDG"]
UFUNCS = sorted(
    {f.__name__ for f in vars(np).values() if isinstance(f, np.ufunc) and not f.signature}
    - {"isnat"}
)
UNARY = [name for name in UFUNCS if (getattr(np, name).nin, getattr(np, name).nout) == (1, 1)]
BINARY = [name for name in UFUNCS if (getattr(np, name).nin, getattr(np, name).nout) == (2, 1)]
# NumPy's own vector loops for these write the wrong elements of a strided `out`.
IGNORE_STRIDE_OF_OUT = {"isnan", "isinf", "isfinite", "signbit"}
# At a negative integer exponent NumPy raises, and leaves its buffer's old bytes in the target.
POWER_IN_PLACE = re.compile(r"\*\*=|power.*out=")
ARITHMETIC = [*"++--**/"]
OPERATORS = [*ARITHMETIC, "//", "%", "**", "<<", ">>", "&", "|", "^"]
COMPARISONS = ["<", "<=", ">", ">=", "==", "!="]
COMPARING = {
    ast.Lt: "less", ast.LtE: "less_equal", ast.Gt: "greater", ast.GtE: "greater_equal",
    ast.Eq: "equal", ast.NotEq: "not_equal",
}  # fmt: skip
NUMBERS = ["0", "1", "2", "3", "-1", "0.5", "2.0", "0.1", "-0.0", "1.5"]
ODD_NUMBERS = [
    *("True", "300", "2**40", "2**63", "2**70", "1e300", "1e-50", "0.3+0.7j", "np.nan", "np.inf"),
    *("np.float32(0.3)", "np.float64(2)", "np.int8(3)", "np.uint64(2)", "np.float16(0.5)"),
    *("np.complex64(0.3+2j)", "np.complex128(0.1-0.7j)", "np.True_", "np.array(2.0)"),
]


@contextmanager
def everything_is_large():
    """Fuses arrays of any size, and cuts them into tiles of a few elements."""
    old = fused.exchange_thresholds((2, 1, 1, 200, 512))
    try:
        yield
    finally:
        fused.exchange_thresholds(old)


def define(source, name="f", **names):
    """The function `name` of a module with this text."""
    file = f"<generated {abs(hash(source))}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    namespace = {"__name__": "generated_module", "np": np, "tm": tm, **names}
    exec(compile(source, file, "exec"), namespace)
    return namespace[name]


def values(rng, size, dtype, special):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(size) < 0.5
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        low, high = (limits.min, limits.max) if special else (int(dtype.kind == "u") * 9 - 9, 9)
        return rng.integers(low, high, size, dtype, endpoint=True)
    parts = rng.normal(1, 2, size * (1 + (dtype.kind == "c")))
    if special:
        odd = rng.random(parts.size) < 0.2
        parts[odd] = rng.choice([0.0, -0.0, 0.0, -0.0, 1, np.inf, -np.inf, np.nan, 6e4], odd.sum())
    return (parts.view(complex) if dtype.kind == "c" else parts).astype(dtype)


class Case:
    """A function `f(a, b, c, d)` and a recipe for its arguments."""

    def __init__(self, seed, large=False):
        self.seed = seed
        self.random = r = random.Random(seed)
        if large:
            self.shape = r.choice(
                [(70_001,), (3, 33_000), (260, 270), (9000, 9), (41, 40, 43), (2, 190, 200)]
            )
        else:
            extents = [1, 2, 3, 5, 8, 17, 33, 40] + [0] * (r.random() < 0.1)
            self.shape = tuple(
                r.choice(extents) for _ in range(r.choice([0, *[1, 2, 2, 3] * 5, 4]))
            )
            if len(self.shape) in (1, 2) and r.random() < 0.3:
                self.shape = (*self.shape[:-1], r.choice([150, 1100, 2500]))
            if r.random() < 0.2:
                self.shape = (
                    self.shape[-1:] * len(self.shape)
                    if max(self.shape, default=0) < 20
                    else self.shape
                )
        self.plain = r.random() < 0.3  # one type of float, and its four operations
        self.dtypes = r.choice("fd") if self.plain else r.sample(DTYPES, r.choice([1, 1, 2, 4]))
        self.special = r.random() < 0.3
        self.errstate = r.choice([{}] * 6 + [{"all": "raise"}, {"all": "warn"}, {"all": "ignore"}])
        self.names = [*"abcd"]
        lines = [self.statement() for _ in range(r.randint(1, 5))]
        if r.random() < 0.3:
            lines = ["for _ in range(3):", *(f"    {line}" for line in lines)]
        lines.append(f"return {', '.join(self.names)}, {self.result()}")
        self.source = "def f(a, b, c, d):\n" + "".join(f"    {line}\n" for line in lines)

    def arguments(self):
        """New arguments, and the arrays that own their memory."""
        r, rng = random.Random(-self.seed), np.random.default_rng(self.seed)
        arguments, owners, windows = [], [], []
        for index in range(4):
            if windows and r.random() < 0.2:  # the same memory again, or shifted
                owner, steps, axes = r.choice(windows)
            else:
                steps = [r.choice([1] * 8 + [2, 3, -1, -2]) for _ in self.shape]
                axes = list(range(len(self.shape)))
                if r.random() < 0.25:
                    r.shuffle(axes)
                margin = r.choice([0, 0, 2])
                extents = [self.shape[i] * abs(steps[i]) + margin for i in axes]
                size = int(np.prod(extents))
                owner = (
                    values(rng, size, r.choice(self.dtypes), self.special).reshape(extents).copy()
                )
                owners.append(owner)
                windows.append((owner, steps, axes))
            view = owner.transpose(np.argsort(axes).tolist())
            key = []
            for axis, (extent, step) in enumerate(zip(self.shape, steps, strict=True)):
                start = r.randint(0, view.shape[axis] // abs(step) - extent)
                key.append(slice(start, start + extent))
            view = view[(*(slice(None, None, step) for step in steps), ...)][(*key, ...)]
            if index == 3 and view.size and view.ndim and r.random() < 0.2:
                view = np.broadcast_to(view[..., :1], view.shape)
            arguments.append(view)
        return arguments, owners

    def number(self):
        r = self.random
        return f"({r.choice(NUMBERS if self.plain or r.random() < 0.7 else ODD_NUMBERS)})"

    def key(self):
        """One of several subscripts that give one shape."""
        r = self.random
        return (
            ", ".join(r.choice(["1:", ":-1", ":0:-1"][: r.choice([2, 2, 3])]) for _ in self.shape)
            or "..."
        )

    def leaf(self, cut):
        r = self.random
        text = r.choice(self.names)
        if cut == "mask":
            return f"{text}[{self.mask}]"
        if cut:
            text += f"[{self.key()}]"
        if self.shape and r.random() < 0.2:
            square = len(set(self.shape)) == 1
            text += r.choice(["[:1]", "[..., :1]", "[-1, ...]", "[::-1]", *[".T"] * 3 * square])
        return f"np.array({text})" if r.random() < 0.05 else text

    def expression(self, depth, cut):
        r = self.random
        if depth == 0:
            return self.leaf(cut)

        def array():
            return self.expression(r.randrange(depth), cut)

        def operand():
            return self.number() if r.random() < 0.35 else array()

        def binary(operators):
            sides = [array(), operand()]
            r.shuffle(sides)
            return f"({sides[0]} {r.choice(operators)} {sides[1]})"

        if self.plain:
            return r.choice(
                [lambda: binary(ARITHMETIC)] * 8
                + [lambda: f"(-{array()})", lambda: f"({array()} ** 2)"]
            )()
        return r.choice(
            [
                *[lambda: binary(ARITHMETIC)] * 5,
                lambda: binary(OPERATORS),
                lambda: binary(COMPARISONS),
                lambda: f"({array()} ** {self.number()})",
                lambda: f"{r.choice(['-', '+', '~', 'abs'])}({array()})",
                *[lambda: f"np.{r.choice(UNARY)}({array()})"] * 2,
                *[lambda: f"np.{r.choice(BINARY)}({array()}, {operand()})"] * 2,
                lambda: f"np.where({binary(COMPARISONS)}, {operand()}, {operand()})",
                lambda: f"np.clip({array()}, {operand()}, {r.choice([operand(), 'None'])})",
                lambda: f"{array()}.clip({self.number()}, {self.number()})",
                lambda: f"{array()}.astype('{r.choice(DTYPES)}')",
                lambda: r.choice(
                    [f"{array()}.copy()", f"np.copy({array()})", f"{array()}.copy('A')"]
                ),
                lambda: self.reduction(array(), True) if cut != "mask" else array(),
            ]
        )()

    def reduction(self, operand, keepdims):
        r = self.random
        ndim = len(self.shape)
        axes = tuple(r.sample(range(ndim), r.randint(0, ndim)))
        axis = r.choice([None, None, 0, -1, -1, axes])
        name = r.choice(["sum", "sum", "mean", "min", "max", "any", "all"])
        options = f"axis={axis}, keepdims={keepdims}"
        return r.choice([f"np.{name}({operand}, {options})", f"{operand}.{name}({options})"])

    def result(self):
        r = self.random
        operand = self.expression(r.randint(0, 3), False)
        if r.random() < 0.1 and self.shape:
            ufunc = r.choice(["np.outer", "np.add.outer", "np.hypot.outer"])
            row = "[" + "0, " * (len(self.shape) - 1) + ":300]"
            return f"{ufunc}({operand}{row}, b{row}) * 2"
        return self.reduction(operand, False) if r.random() < 0.5 else operand

    def statement(self):
        r = self.random
        cut = r.random() < 0.5
        name = r.choice(self.names)
        target = f"{name}[{self.key() if cut else '...'}]"
        operator = r.choice(ARITHMETIC if self.plain or r.random() < 0.6 else OPERATORS)
        value = self.expression(r.randint(0, 4), cut)
        kind = r.randrange(12)
        if kind < 3:
            return f"{target} = {value}"
        if kind < 5:
            return f"{target if cut or r.random() < 0.5 else name} {operator}= {value}"
        if kind == 5:
            return r.choice([f"{target} = {self.number()}", f"{target}.fill({self.number()})"])
        if kind == 6:
            if r.random() < 0.5:
                ufunc = r.choice(UNARY)
                if ufunc in IGNORE_STRIDE_OF_OUT:
                    return f"{target} = np.{ufunc}({value})"
                return f"np.{ufunc}({value}, {target})"
            return f"np.{r.choice(BINARY)}({value}, {self.leaf(cut)}, out={target})"
        if kind == 7:
            self.mask = f"{r.choice(self.names)} {r.choice(COMPARISONS)} {self.number()}"
            value = r.choice([self.number(), self.expression(r.randint(0, 2), "mask")])
            return f"{name}[{self.mask}] {r.choice(['', operator])}= {value}"
        if kind == 8:
            first, last = ("(0,) * " + str(len(self.shape))), ("(-1,) * " + str(len(self.shape)))
            return f"{name}[{first}] = {r.choice([self.number(), f'b[{last}]'])}"
        value = f"{r.choice(self.names)} {operator} {self.expression(r.randint(0, 3), False)}"
        new = r.choice("xy")
        if new not in self.names:
            self.names.append(new)
        return f"{new} = {value}"


def outcome(fn, arguments, errstate=None):
    """The result or the exception's type, and the warnings."""
    with warnings.catch_warnings(record=True) as caught, np.errstate(**errstate or {}):
        warnings.simplefilter("always")
        try:
            result = fn(*arguments)
        except Exception as error:
            result = type(error)
    return result, Counter((warning.category, str(warning.message)) for warning in caught)


def assert_same(got, expected):
    """The same bits, but for a NaN's sign and payload, and the same dtype and memory order."""
    assert type(got) is type(expected), (got, expected)
    if isinstance(expected, (tuple, list)):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, (np.ndarray, np.generic)) and expected.dtype.kind in "biufc":
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        strides = [
            [s for s, n in zip(x.strides, x.shape, strict=True) if n > 1] for x in (got, expected)
        ]
        assert strides[0] == strides[1] or not got.size, strides
        parts = (np.real, np.imag) if got.dtype.kind == "c" else (np.asarray,)
        for x, y in ((part(got), part(expected)) for part in parts):
            same = x == y
            if x.dtype.kind == "f":
                same = same & (np.signbit(x) == np.signbit(y)) | np.isnan(x) & np.isnan(y)
            assert np.all(same), (np.sum(~same), np.asarray(x)[~same][:3], np.asarray(y)[~same][:3])
    else:
        assert np.all(got == expected), (got, expected)


class WouldCrash(Exception):
    pass


def crashes_numpy(case):
    """Before 2.2.2, NumPy crashes when it compares an integer array with a Python int that is out
    of its range, and buffers an operand: one that has gaps, or an `out`. A trial run finds those.
    """
    if np.lib.NumpyVersion(np.__version__) >= "2.2.2":
        return False

    def guarded(ufunc, left, right, out=None):
        for array, number in ((left, right), (right, left)):
            if isinstance(array, np.ndarray) and array.dtype.kind in "iu" and type(number) is int:
                limits = np.iinfo(array.dtype)
                buffered = out is not None or (array.ndim > 1 and not array.flags.forc)
                if buffered and not limits.min <= number <= limits.max:
                    raise WouldCrash
        return ufunc(left, right, out=out)

    class Guard(ast.NodeTransformer):
        def visit_Compare(self, node):
            ufunc = ast.Attribute(ast.Name("np"), COMPARING[type(node.ops[0])])
            return self.visit(ast.Call(ufunc, [node.left, *node.comparators], []))

        def visit_Call(self, node):
            self.generic_visit(node)
            if getattr(node.func, "attr", None) not in COMPARING.values():
                return node
            return ast.Call(ast.Name("guarded"), [node.func, *node.args], node.keywords)

    trial = define(ast.unparse(Guard().visit(ast.parse(case.source))), guarded=guarded)
    return outcome(trial, case.arguments()[0], case.errstate)[0] is WouldCrash


def check(seed, large=False):
    """Gives the number of lines that were fused."""
    case = Case(seed, large)
    if crashes_numpy(case):
        return 0
    fn = define(case.source)
    arguments, expected_owners = case.arguments()
    expected, expected_warnings = outcome(fn, arguments, case.errstate)
    arguments, owners = case.arguments()
    parallel = tm.parallel(fn, workers=(1, 2, 8)[seed % 3])
    with nullcontext() if large else everything_is_large():
        got, got_warnings = outcome(parallel, arguments, case.errstate)
    try:
        assert_same(got, expected)
        if not (expected is ValueError and POWER_IN_PLACE.search(case.source)):
            assert_same(owners, expected_owners)
        assert got_warnings == expected_warnings, (
            got_warnings - expected_warnings,
            expected_warnings - got_warnings,
        )
    except AssertionError as error:
        layouts = [(x.dtype.name, x.strides) for x in arguments]
        error.add_note(f"seed {seed}, {case.shape}, {layouts}, {case.errstate}\n{case.source}")
        raise
    text = parallel.explain()
    return text.count(": fused") + text.count("partly fused")


if __name__ == "__main__":
    lines = failures = 0
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        try:
            lines += check(seed, large=len(sys.argv) > 3)
        except AssertionError as error:
            failures += 1
            print(str(error)[:300], *error.__notes__, sep="\n", flush=True)
    print(f"NumPy {np.__version__}: {lines} lines fused, {failures} failures")
    sys.exit(bool(failures))
