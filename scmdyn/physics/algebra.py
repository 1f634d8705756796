"""The arithmetic that laws are written in, so that one function serves every engine.

A `@law` is a pure function of numbers and vectors. It uses Python's operators on numbers, other
laws, and the words below, and has no `if` on a value. Called from Python, it takes torch tensors or
numpy arrays: a number is `[...]`, and a vector is `[..., axis]`, whose missing axes count as zero.
Called from a compiled kernel, it is inlined there: a number is a float, and a vector three floats.

Both sides of a `where` are evaluated. So that gradients stay finite, divide by `ratio` wherever the
divisor can be zero.
"""

import math
from collections.abc import Callable
from functools import update_wrapper
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

Number = Any
Vec = Any
Function = TypeVar("Function", bound=Callable[..., Any])

ZERO = (0.0, 0.0, 0.0)
_ARRAYS = (np.ndarray, Tensor)


class Law:
    """A function of arrays. Kernels compile `on_floats` in its place."""

    def __init__(self, on_arrays: Callable[..., Any], on_floats: Callable[..., Any]) -> None:
        update_wrapper(self, on_arrays)
        self._on_arrays, self.on_floats = on_arrays, on_floats

    def __call__(self, *arguments: Any) -> Any:
        return self._on_arrays(*arguments)


def law(function: Function) -> Function:
    return cast(Function, Law(function, function))


def _word(on_floats: Callable[..., Any]) -> Callable[[Function], Function]:
    def define(on_arrays: Function) -> Function:
        return cast(Function, Law(on_arrays, on_floats))

    return define


@_word(lambda condition, a, b: a if condition else b)
def where(condition: Any, a: Number, b: Number) -> Number:
    if isinstance(condition, bool):
        return a if condition else b
    return (
        torch.where(condition, a, b) if isinstance(condition, Tensor) else np.where(condition, a, b)
    )


@_word(lambda a, b: max(a, b))
def maximum(a: Number, b: Number) -> Number:
    a, b = (b, a) if isinstance(b, Tensor) else (a, b)
    return a.clamp(min=b) if isinstance(a, Tensor) else np.maximum(a, b)


@_word(lambda a, b: min(a, b))
def minimum(a: Number, b: Number) -> Number:
    a, b = (b, a) if isinstance(b, Tensor) else (a, b)
    return a.clamp(max=b) if isinstance(a, Tensor) else np.minimum(a, b)


@_word(lambda top, bottom: top / bottom if bottom != 0 else 0.0)
def ratio(top: Number, bottom: Number) -> Number:
    """`top / bottom`, and zero where `bottom` is zero."""
    empty = bottom == 0
    return where(empty, 0.0, top / where(empty, 1.0, bottom))


@_word(lambda a: math.sqrt(a))
def sqrt(a: Number) -> Number:
    return a.sqrt() if isinstance(a, Tensor) else np.sqrt(a)


@_word(lambda a: math.exp(a))
def exp(a: Number) -> Number:
    return a.exp() if isinstance(a, Tensor) else np.exp(a)


@_word(lambda a: math.log(a))
def log(a: Number) -> Number:
    return a.log() if isinstance(a, Tensor) else np.log(a)


@_word(lambda a: math.tanh(a))
def tanh(a: Number) -> Number:
    return a.tanh() if isinstance(a, Tensor) else np.tanh(a)


@_word(lambda x, y, z: (x, y, z))
def vector(x: Number, y: Number, z: Number) -> Vec:
    like = next((each for each in (x, y, z) if isinstance(each, Tensor)), None)
    if like is None:
        return np.stack(np.broadcast_arrays(x, y, z), -1)
    return torch.stack(torch.broadcast_tensors(*(_as(each, like) for each in (x, y, z))), -1)


@_word(lambda a: a)
def components(a: Vec) -> tuple[Number, Number, Number]:
    a = _padded(a, 3)
    return a[..., 0], a[..., 1], a[..., 2]


@_word(lambda k, a: (k * a[0], k * a[1], k * a[2]))
def times(k: Number, a: Vec) -> Vec:
    return _on_each_axis(k) * _as(a, k)


@_word(lambda a, k, b: (a[0] + k * b[0], a[1] + k * b[1], a[2] + k * b[2]))
def plus(a: Vec, k: Number, b: Vec) -> Vec:
    """a + k b."""
    a, b = _alike(a, _as(b, k) if isinstance(a, tuple) else b)
    if isinstance(k, float) and abs(k) == 1:  # in torch each operation counts
        return a + b if k > 0 else a - b
    return a + times(k, b)


@_word(lambda condition, a, b: a if condition else b)
def choose(condition: Any, a: Vec, b: Vec) -> Vec:
    """`where` for vectors."""
    return where(_on_each_axis(condition), *_alike(a, b))


@_word(lambda a, b: a[0] * b[0] + a[1] * b[1] + a[2] * b[2])
def dot(a: Vec, b: Vec) -> Number:
    a, b = _alike(a, b)
    if isinstance(a, np.ndarray):
        return np.einsum("...a,...a->...", a, b)
    # Over a dimension this short, a product with ones is several times faster than a sum.
    return (a * b) @ a.new_ones(a.shape[-1])


@_word(
    lambda a, b: (a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0])
)
def cross(a: Vec, b: Vec) -> Vec:
    """It has three axes."""
    a, b = (_padded(each, 3) for each in _alike(a, b))
    if not isinstance(a, Tensor):
        return np.cross(a, b)
    return torch.linalg.cross(*torch.broadcast_tensors(a, b))


@_word(lambda a: math.sqrt(a[0] * a[0] + a[1] * a[1] + a[2] * a[2]))
def norm(a: Vec) -> Number:
    """The length, whose gradient at zero is zero."""
    return torch.linalg.vector_norm(a, dim=-1) if isinstance(a, Tensor) else np.sqrt(dot(a, a))


@law
def unit(a: Vec) -> Vec:
    """The direction, or zero if there is none."""
    return times(ratio(1.0, norm(a)), a)


def _on_each_axis(k: Number) -> Any:
    return k[..., None] if isinstance(k, _ARRAYS) else k


def _as(a: Any, like: Any) -> Any:
    """A constant as an array of the kind that it meets."""
    if isinstance(a, _ARRAYS):
        return a
    return like.new_tensor(a) if isinstance(like, Tensor) else np.asarray(a)


def _alike(a: Vec, b: Vec) -> tuple[Vec, Vec]:
    """With as many axes as each other. The last zeros of a constant add none."""
    if isinstance(a, tuple) or isinstance(b, tuple):
        axes = max(_axes(a), _axes(b))
        a, b = (each[:axes] if isinstance(each, tuple) else each for each in (a, b))
        a, b = _as(a, b), _as(b, a)
    if a.shape[-1] == b.shape[-1]:
        return a, b
    axes = max(a.shape[-1], b.shape[-1])
    return _padded(a, axes), _padded(b, axes)


def _axes(a: Vec) -> int:
    if isinstance(a, tuple):
        return 3 if a[2] else 2 if a[1] else 1
    return a.shape[-1]


def _padded(a: Vec, axes: int) -> Vec:
    if not (lacking := axes - a.shape[-1]):
        return a
    if isinstance(a, Tensor):
        return torch.nn.functional.pad(a, (0, lacking))
    return np.concatenate([a, np.zeros((*a.shape[:-1], lacking))], -1)
