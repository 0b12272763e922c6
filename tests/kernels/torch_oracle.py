"""The oracle, for tensors."""

import numpy as np
import torch
from kernels.oracle import check, inputs

SHAPES = [((3, 4), (3, 4)), ((3, 1), (4,)), ((), (2, 3)), ((2, 3, 2), (3, 1)), ((), ())]


def tensor(array):
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def check_tensors(gradients, dy, x1, x2, needs=(True, True)):
    def array(gradient):
        assert (type(gradient), gradient.dtype) == (torch.Tensor, tensor(dy).dtype)
        return (
            gradient.detach().view(getattr(torch, f"int{8 * dy.itemsize}")).numpy().view(dy.dtype)
        )

    check([g if g is None else array(g) for g in gradients], dy, x1, x2, needs)


def check_backward(divide, arrays, needs=(True, True)):
    dy, a, b = map(tensor, arrays)
    y = divide(a.requires_grad_(needs[0]), b.requires_grad_(needs[1]))
    torch.testing.assert_close(y, a / b, rtol=0, atol=0, equal_nan=True)
    y.backward(dy)
    check_tensors((a.grad, b.grad), *arrays, needs)


def leaves(shapes, dtype="float64"):
    return [tensor(array).requires_grad_() for array in inputs(*shapes, dtype)[1:]]
