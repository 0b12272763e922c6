from typing import Any

def div_grad(
    dy: object,
    x1: object,
    x2: object,
    out: object,
    accumulate: bool,
    core_mask: object,
    needs: object,
    /,
) -> tuple[Any, Any]: ...
def div_grad_for_autograd(
    tensors: tuple[object, ...], dtype: int, openmp: int, threads: int, /
) -> None: ...
def instruction_set() -> str: ...
def instruction_sets() -> list[str]: ...
