"""The tracer and the code generator, against torch itself."""

import inspect
import math
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn
from torch.nn import functional

from scmdyn.engines.tracing.compiling import compile_function
from scmdyn.engines.tracing.failures import Entangled, Untraceable

MATRIX = torch.tensor(np.random.default_rng(0).standard_normal((12, 12)))
LAST = {"dim": -1, "keepdim": True}


def assert_compiles(function, size=3, inputs=None):
    """On inputs other than those of the tracer's own check, and far more closely."""
    if inputs is None:
        inputs = np.random.default_rng(1).standard_normal((40, 2 * size))
    found = compile_function(function, [size, size])(inputs)
    expected = function(*torch.tensor(inputs).split(size, -1)).detach().double()
    assert_allclose(found, expected, rtol=1e-9, atol=1e-11)


def written_in_place(x, y):
    out = torch.zeros_like(x)
    out[..., 0] = y[..., 1]
    column = out[..., 1:]
    column += x[..., :2]
    out[out < 0] = 0.25
    out[..., [2, 0]] = out[..., [0, 2]] * 2
    return out.mul_(y).clamp_(max=1.0)


def reusing_a_constant(x, y):
    scale = torch.ones(3, dtype=x.dtype)
    first = x * scale
    scale *= 3
    return first + y * scale


def gradient_of_a_potential(x, y):
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        hidden = functional.softplus(torch.tanh(x @ MATRIX[:3]))
        potential = hidden.sum(-1) + 1 / (x - y).norm(dim=-1) + x[..., 0] * x[..., 1:].sum(-1) ** 2
        return torch.autograd.grad(potential.sum(), x)[0]


UNARY = (
    "neg abs sqrt rsqrt reciprocal square exp exp2 expm1 log log1p log2 log10 erf erfc sin cos tan "
    "asin acos atan sinh cosh tanh asinh acosh atanh sigmoid sign floor ceil trunc round frac "
    "deg2rad sinc nan_to_num"
)
BINARY = (
    "add sub mul div pow atan2 hypot maximum minimum remainder fmod floor_divide lt le gt ge eq ne "
    "copysign heaviside logaddexp"
)
ACTIVATIONS = (
    "relu relu6 leaky_relu elu selu celu gelu silu mish softplus softsign hardtanh hardsigmoid "
    "hardswish logsigmoid tanhshrink"
)


def joined(*pieces):
    return torch.cat([piece.double() for piece in pieces], -1)


FUNCTIONS = {
    "unary": lambda x, y: joined(*(getattr(torch, name)(x) for name in UNARY.split())),
    "binary": lambda x, y: joined(*(getattr(torch, name)(x, y) for name in BINARY.split())),
    "activations": lambda x, y: joined(*(getattr(functional, n)(x) for n in ACTIVATIONS.split())),
    "scalars": lambda x, y: joined(2 - x, 2 / x, 2**x, x % 0.7, torch.add(x, y, alpha=3)),
    "powers": lambda x, y: joined(*(x**p for p in (0, 1, 2, 3, -1, -6, 0.5, -1.5, 1.7, 40))),
    "choices": lambda x, y: joined(
        torch.where((x > 0) & ~(y > 0) | (x < -1) ^ (y < -1), x, 0.5),
        x.clamp(-0.5, 0.5),
        x.clamp(max=y),
        x.clamp_min(0.1) * ((x > 0) + (y > 0)),
        x.masked_fill(y > 0, 2.0),
        torch.lerp(x, y, 0.3),
        (3 * x).long(),
    ),
    "reductions": lambda x, y: joined(
        *(getattr(x, name)(**LAST) for name in "sum mean prod amax amin var std".split()),
        *(x.norm(p, **LAST) for p in (1, 2, 3, math.inf)),
        *x.max(**LAST),
        *x.min(**LAST),
        torch.linalg.norm(x, **LAST),
        torch.logsumexp(x, **LAST),
        (x > 0).any(**LAST),
        (x > 0).all(**LAST),
        x.cumsum(-1),
        x.softmax(-1),
        functional.normalize(x, dim=-1),
    ),
    "moves": lambda x, y: joined(
        torch.stack([-x[..., 1], y[..., 0]], -1),
        x[..., [2, 0]],
        y[..., ::2],
        x.flip(-1),
        x.roll(1, -1),
        x.repeat(1, 2),
        functional.pad(x, (1, 2), value=0.5),
        torch.stack([x, y], -1).transpose(-1, -2).reshape(-1, 6),
        torch.stack(x.unbind(-1)[::-1], -1),
        torch.cat([x, torch.ones_like(y), MATRIX[0].expand(len(x), -1)], -1).sin(),
    ),
    "products": lambda x, y: joined(
        torch.cross(x, y, dim=-1),
        x @ MATRIX[:3],
        (x @ MATRIX[0, :3])[..., None],
        torch.einsum("...i,ij,...j->...", x, MATRIX[:3, :3], y)[..., None],
        ((x[..., None] * MATRIX[0]).mT @ (y[..., None] * MATRIX[1])).flatten(-2),
    ),
    "constant": lambda x, y: MATRIX[0, :3].expand_as(x),
    "in place": written_in_place,
    "reused constant": reusing_a_constant,
    "gradient": gradient_of_a_potential,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_operations_give_what_torch_gives(name):
    assert_compiles(FUNCTIONS[name])


def test_nan_infinity_and_zero_are_treated_as_in_torch():
    def function(x, y):
        extremes = torch.maximum(x, y), torch.minimum(x, y), x.relu(), x.clamp(-1, 1), x.sign()
        return joined(*extremes, x / y, x * y, x != y, x <= y, x.isfinite(), x.where(y > 0, y))

    special = [math.nan, math.inf, -math.inf, 0.0, 1.0]
    assert_compiles(function, 1, np.array([(x, y) for x in special for y in special]))


STEPS = [
    lambda a, b: a + b,
    lambda a, b: a * b.tanh(),
    lambda a, b: a / (1 + b**2),
    lambda a, b: torch.where(a > 0.1, b, a.sin()),
    lambda a, b: a.clamp(-1, 0.5) - b.abs(),
    lambda a, b: a - b.mean(**LAST),
    lambda a, b: a * b.norm(**LAST).cos(),
    lambda a, b: a.flip(-1) + b[..., :1],
    lambda a, b: torch.cat([a[..., 1:], b[..., :1]], -1),
    lambda a, b: torch.cat([a[..., 1:], torch.full_like(b[..., :1], 0.3)], -1) * 0.9,
    lambda a, b: torch.stack([a, b], -1).amax(-1),
    lambda a, b: a @ MATRIX[: a.shape[-1], : a.shape[-1]] / 3,
    lambda a, b: functional.linear(a, MATRIX[: a.shape[-1], : a.shape[-1]] / 3) + b,
    lambda a, b: (a[..., None] * b[..., None, :]).tanh().sum(-2),
    lambda a, b: a.clone().add_(b, alpha=-0.5),
]
PICKS = st.integers(0, 20)


@settings(max_examples=40)
@given(
    st.integers(1, 12),
    st.lists(st.tuples(st.sampled_from(STEPS), PICKS, PICKS), min_size=1, max_size=8),
)
def test_any_chain_of_operations_gives_what_torch_gives(size, chain):
    def function(*values):
        for step, a, b in chain:
            values = (step(values[a % len(values)], values[b % len(values)]), *values)
        return joined(*values)

    assert_compiles(function, size)


def network(width):
    torch.manual_seed(0)
    layers = nn.Linear(6, width), nn.LayerNorm(width), nn.SiLU(), nn.Dropout(0.5)
    more = nn.Linear(width, width), nn.BatchNorm1d(width), nn.PReLU(), nn.Linear(width, 2)
    return nn.Sequential(*layers, *more).double().eval()


def test_a_wide_network_compiles():
    layers = network(200)
    assert_compiles(lambda x, y: layers(torch.cat([x, y], -1)))


def test_new_weights_reuse_the_code_and_leave_the_old_function_alone():
    layers, inputs = network(8), np.ones((1, 6))
    before = compile_function(layers, [6])
    old = before(inputs)
    layers[-1].bias.data += 1
    after = compile_function(layers, [6])
    assert after.address == before.address
    assert_allclose(after(inputs), old + 1)
    assert_array_equal(pickle.loads(pickle.dumps(before))(inputs), old)


def by_if(x):
    if x.sum() > 1e9:  # here
        return -x
    return x


def by_numpy(x):
    rare = np.asarray(x) > 1e9  # here
    return x + torch.from_numpy(rare)


def by_list(x):
    rare = torch.tensor([x[0, 0] > 1e9])  # here
    return x + rare


def by_chance(x):
    noise = 1e-12 * torch.randn(3)  # here
    return x + noise


def by_lookup(x):
    row = MATRIX[(x[..., 0] > 0).long()]  # here
    return row[..., :3]


def by_sorting(x):
    return x.sort(-1).values  # here


def by_swallowing(x):
    try:
        return x * (float(x[0, 0]) < 1e9)  # here
    except Exception:
        return x


def by_counting(x, calls=[]):  # noqa: B006
    calls.append(None)
    return x * len(calls)  # here


def by_raising(x):
    raise ValueError("out of range")  # here


@pytest.mark.parametrize(
    "function",
    [
        *(by_if, by_numpy, by_list, by_chance, by_lookup),
        *(by_sorting, by_swallowing, by_counting, by_raising),
    ],
)
def test_what_cannot_be_traced_is_refused_with_its_line(function):
    lines, first = inspect.getsourcelines(function)
    number = first + next(i for i, line in enumerate(lines) if "# here" in line)
    with pytest.raises(Untraceable, match=f"line {number} of .*test_tracing.py: `.*# here`"):
        compile_function(function, [3])


def test_a_function_that_mixes_rows_is_told_apart():
    with pytest.raises(Entangled):
        compile_function(lambda x: x * x.norm(), [3])
