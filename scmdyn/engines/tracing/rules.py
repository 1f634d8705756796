"""What torch's aten operations write on a tape.

A rule takes its operation's own arguments, with `Symbols` for tensors. An operation with no rule
is traced through torch's decomposition of it, which covers most activations and layers.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import inf
from typing import Any

import numpy as np

from scmdyn.engines.tracing.failures import Untraceable
from scmdyn.engines.tracing.tape import Operand, Symbols, apply

Dims = int | Sequence[int] | None

# Those that are one instruction of the same name.
_PRIMITIVE = (
    "mul neg abs sqrt exp expm1 log log1p log2 log10 erf erfc sin cos tan asin acos atan atan2 "
    "sinh cosh tanh asinh acosh atanh floor ceil trunc copysign maximum minimum lt le eq ne where"
)
_MOST_MULTIPLIED = 16  # the highest power that is multiplied out


def _scaled(factor: float, x: Operand) -> Any:
    return x if factor == 1 else factor * x


def _divide(x: Symbols, y: Operand, rounding_mode: str | None = None) -> Symbols:
    return x / y if rounding_mode is None else apply(rounding_mode, x / y)


def _power(base: Any, exponent: Operand) -> Symbols:
    if isinstance(exponent, Symbols) or not 0 < abs(exponent) <= _MOST_MULTIPLIED or exponent % 0.5:
        return apply("pow", base, exponent)
    if exponent < 0:
        return 1 / _power(base, -exponent)
    if exponent % 1:
        return _power(apply("sqrt", base), 2 * exponent)
    if exponent == 1:
        return base
    half = _power(base, exponent // 2)
    return half * half * base if exponent % 2 else half * half


def _clamp(x: Symbols, low: Operand | None = None, high: Operand | None = None) -> Symbols:
    x = x if low is None else apply("maximum", x, low)
    return x if high is None else apply("minimum", x, high)


def _sign(x: Symbols) -> Symbols:
    return (x > 0) - (x < 0)


def truth(x: Symbols) -> Symbols:
    return apply("ne", x, 0)


def _reduce(operation: str, x: Symbols, dim: Dims = None, keepdim: bool = False) -> Symbols:
    """As in torch, no `dim` means all."""
    if x.slots.ndim == 0:
        return x
    given = [dim] if isinstance(dim, int) else dim or range(x.slots.ndim)
    dims = sorted(each % x.slots.ndim for each in given)
    moved = np.moveaxis(x.slots, dims, range(-len(dims), 0))
    found = x.tape.written(operation, [moved.reshape(*moved.shape[: -len(dims)], -1)])
    return x.arranged(np.expand_dims(found.slots, dims)) if keepdim else found


_sum = partial(_reduce, "sum")


def _mean(x: Symbols, dim: Dims = None, keepdim: bool = False) -> Symbols:
    total = _sum(x, dim, keepdim)
    return total / (x.slots.size / total.slots.size)


def _variance(
    x: Symbols, dim: Dims = None, *, correction: float | None = None, keepdim: bool = False
) -> Symbols:
    squares = _sum(_power(x - _mean(x, dim, True), 2), dim, keepdim)
    return squares / (x.slots.size / squares.slots.size - (1 if correction is None else correction))


def _variance_and_mean(x: Symbols, dim: Dims = None, **options: Any) -> tuple[Symbols, Symbols]:
    return _variance(x, dim, **options), _mean(x, dim, options.get("keepdim", False))


def _norm(x: Symbols, order: float = 2, dim: Dims = None, keepdim: bool = False) -> Symbols:
    if abs(order) == inf:
        return _reduce("amax" if order > 0 else "amin", abs(x), dim, keepdim)
    if order == 0:
        return _sum(truth(x), dim, keepdim)
    return _power(_sum(_power(x if order == 2 else abs(x), order), dim, keepdim), 1 / order)


def _along(x: Symbols, dim: int) -> Symbols:
    """The index of each element along `dim`."""
    return x.tape.symbols(np.indices(x.slots.shape)[dim])


def _extreme(operation: str, x: Symbols, dim: int | None = None, keepdim: bool = False) -> Any:
    """`max` or `min`, which along a `dim` also give the first index of that value."""
    if dim is None:
        return _reduce(operation, x)
    best = _reduce(operation, x, dim, True)
    index = _reduce("amin", apply("where", apply("eq", x, best), _along(x, dim), inf), dim, keepdim)
    return best.arranged(best.slots.reshape(index.slots.shape)), index


def _running_sum(x: Symbols, dim: int) -> Symbols:
    rows = np.moveaxis(x.slots, dim, -1)[..., None, :]
    earlier = np.tril(rows.repeat(rows.shape[-1], axis=-2))  # slot 0 holds zero
    return x.arranged(np.moveaxis(x.tape.written("sum", [earlier]).slots, -1, dim))


def _matrix_product(a: Symbols, b: Symbols) -> Symbols:
    return a.tape.written("sum", [a.slots[..., None, :], b.slots.mT[..., None, :, :]])


def _dot(a: Symbols, b: Symbols) -> Symbols:
    return a.tape.written("sum", [a.slots, b.slots])


def _affine(bias: Symbols, a: Symbols, b: Symbols, beta: float = 1, alpha: float = 1) -> Symbols:
    return _scaled(beta, bias) + _scaled(alpha, _matrix_product(a, b))


def _cross(a: Symbols, b: Symbols, dim: int = -1) -> Symbols:
    def ahead(x: Symbols, by: int) -> Symbols:
        return x.arranged(np.roll(x.slots, -by, dim))

    return ahead(a, 1) * ahead(b, 2) - ahead(a, 2) * ahead(b, 1)


def _layer_norm(
    x: Symbols, shape: Sequence[int], weight: Symbols | None, bias: Symbols | None, epsilon: float
) -> tuple[Symbols, ...]:
    variance, mean = _variance_and_mean(x, range(-len(shape), 0), correction=0, keepdim=True)
    sharpness = _power(variance + epsilon, -0.5)
    found = (x - mean) * sharpness
    found = found if weight is None else found * weight
    return found if bias is None else found + bias, mean, sharpness


def _batch_norm(
    x: Symbols,
    weight: Symbols | None,
    bias: Symbols | None,
    mean: Symbols,
    variance: Symbols,
    training: bool,
    momentum: float,
    epsilon: float,
) -> tuple[Symbols, ...]:
    def by_channel(each: Symbols) -> Symbols:
        return each.arranged(each.slots.reshape(-1, *[1] * (x.slots.ndim - 2)))

    if training:
        raise Untraceable("its batch norm is in training mode")
    found = (x - by_channel(mean)) * _power(by_channel(variance) + epsilon, -0.5)
    found = found if weight is None else found * by_channel(weight)
    unused = x.tape.symbols([])  # the batch's own mean and spread
    return found if bias is None else found + by_channel(bias), unused, unused


RULES: dict[str, Callable[..., Any]] = {
    **{name: partial(apply, name) for name in _PRIMITIVE.split()},
    "add": lambda x, y, alpha=1: x + _scaled(alpha, y),
    "sub": lambda x, y, alpha=1: x - _scaled(alpha, y),
    "rsub": lambda x, y, alpha=1: y - _scaled(alpha, x),
    "div": _divide,
    "floor_divide": lambda x, y: _divide(x, y, "floor"),
    "remainder": lambda x, y: x - y * _divide(x, y, "floor"),
    "fmod": lambda x, y: x - y * _divide(x, y, "trunc"),
    "round": lambda x, decimals=0: apply("rint", x * 10.0**decimals) / 10.0**decimals,
    "reciprocal": lambda x: 1 / x,
    "pow": _power,
    "rsqrt": lambda x: _power(x, -0.5),
    "exp2": lambda x: _power(2.0, x),
    "hypot": lambda x, y: apply("sqrt", x * x + y * y),
    "sigmoid": lambda x: 1 / (1 + apply("exp", -x)),
    "relu": lambda x: _clamp(x, 0),
    "clamp": lambda x, min=None, max=None: _clamp(x, min, max),
    "clamp_min": _clamp,
    "clamp_max": lambda x, high: _clamp(x, None, high),
    "sign": _sign,
    "sgn": _sign,
    "gt": lambda x, y: x > y,
    "ge": lambda x, y: x >= y,
    "isnan": lambda x: apply("ne", x, x),
    "masked_fill": lambda x, mask, value: apply("where", mask, value, x),
    "logical_not": lambda x: apply("eq", x, 0),
    "logical_and": lambda x, y: truth(x) * truth(y),
    "logical_or": lambda x, y: truth(truth(x) + truth(y)),
    "logical_xor": lambda x, y: apply("ne", truth(x), truth(y)),
    "sum": _sum,
    "prod": partial(_reduce, "prod"),
    "amax": partial(_reduce, "amax"),
    "amin": partial(_reduce, "amin"),
    "max": partial(_extreme, "amax"),
    "min": partial(_extreme, "amin"),
    "any": lambda x, *dims: _reduce("amax", truth(x), *dims),
    "all": lambda x, *dims: _reduce("amin", truth(x), *dims),
    "mean": _mean,
    "var": _variance,
    "var_mean": _variance_and_mean,
    "std": lambda *given, **options: apply("sqrt", _variance(*given, **options)),
    "linalg_vector_norm": _norm,
    "norm": _norm,
    "cumsum": _running_sum,
    "mm": _matrix_product,
    "bmm": _matrix_product,
    "mv": _dot,
    "dot": _dot,
    "addmm": _affine,
    "linalg_cross": _cross,
    "native_layer_norm": _layer_norm,
    "native_batch_norm": _batch_norm,
}

# Operations that only move or zero elements, which are run on the slots themselves. Each has the
# places of its arguments that hold elements; the others say where those go.
MOVES: dict[str, tuple[int, ...]] = {
    **dict.fromkeys("clone cat stack flip roll repeat tril triu diag_embed".split(), (0,)),
    **dict.fromkeys("index index_select gather select_backward slice_backward".split(), (0,)),
    **dict.fromkeys("select_scatter slice_scatter".split(), (0, 1)),
    "constant_pad_nd": (0, 2),
    "index_put": (0, 2),
}
