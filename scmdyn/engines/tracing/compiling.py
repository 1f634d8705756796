"""Compiles a torch function, and checks the result against it."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from traceback import extract_tb

import numpy as np
import torch
from torch import Tensor

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn.engines.tracing.codegen import machine_code
from scmdyn.engines.tracing.failures import Entangled, Untraceable, located
from scmdyn.engines.tracing.recording import record
from scmdyn.engines.tracing.tape import Program
from scmdyn.engines.tracing.watching import Clock, watched

_CHECKS = 32  # random inputs
_DECADES = 1.5  # to either side of 1, over which their sizes are spread
_SAME = 1e-4  # of the result's size, which leaves room for a function in single precision
_MOST_SLOTS = 32_768  # they lie on the stack, of which a thread may have only 512 kB

_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)


@dataclass(frozen=True, eq=False)
class Compiled:
    """A function with the `weights` that it had when it was traced. It can be sent to a worker.

    The code at `address` reads `inputs` numbers. It writes `outputs` numbers, and after them
    `watches` more: see `watching`.
    """

    program: Program
    weights: Array
    outputs: int

    @property
    def address(self) -> int:
        return machine_code(self.program)

    @property
    def inputs(self) -> int:
        return self.program.inputs

    @property
    def watches(self) -> int:
        return len(self.program.outputs) - self.outputs

    def __call__(self, inputs: Array) -> Array:
        """`[..., outputs]`, for `[..., inputs]`."""
        rows = np.array(inputs, float, order="C").reshape(*inputs.shape[:-1], self.inputs)
        found = np.empty((*rows.shape[:-1], len(self.program.outputs)))
        code = _SIGNATURE(self.address)
        for row in np.ndindex(rows.shape[:-1]):
            code(rows[row].ctypes.data, self.weights.ctypes.data, found[row].ctypes.data)
        return found[..., : self.outputs]


def compile_function(
    function: Callable[..., Tensor],
    sizes: Sequence[int],
    batch: Sequence[int] = (),
    clock: Clock | None = None,
    weights: Sequence[Tensor] = (),
) -> Compiled:
    """`function` takes a `[row, *batch, size]` for each of `sizes`, and gives `[row, *batch, any]`.

    The code takes one element of that batch, with the arguments end to end. Raises `Untraceable`
    if it cannot be made, or if it disagrees with the function on random inputs. Functions that
    differ in their weights alone share their code. The first of those are `weights`.
    """

    def arguments(flat: Array) -> list[Tensor]:
        return [torch.tensor(each) for each in np.split(flat, np.cumsum(sizes)[:-1], axis=-1)]

    def original(flat: Array) -> Array:
        return function(*arguments(flat)).detach().double().numpy()

    inputs = _random_inputs((*batch, sum(sizes)))
    try:
        # With any gradient mode of the caller's, the function is traced as engines run it.
        with torch.inference_mode(False), torch.no_grad():
            expected = original(inputs)
            example = np.abs(inputs[(slice(1),) * (inputs.ndim - 1)])
            result, frames = record(function, arguments(example), weights)
            entangled = not _agree(original(inputs[:1]), expected[:1], expected)
            entangled = entangled and _agree(original(inputs), expected, expected)
    except (InputError, Untraceable):
        raise
    except Exception as error:  # a user's function may fail in any way on inputs that are not real
        reason = f"it raised {error!r} on trial inputs"
        raise Untraceable(located(reason, extract_tb(error.__traceback__))) from error
    if entangled:
        raise Entangled("it mixes the rows of a batch")
    tape, outputs = result.tape, result.slots.ravel()
    if tape.slots > _MOST_SLOTS:
        raise Untraceable(located(f"it computes over {_MOST_SLOTS} numbers", frames))
    slots = outputs if clock is None else np.concatenate([outputs, watched(tape, clock)])
    compiled = Compiled(tape.program(slots), np.array(tape.weights), len(outputs))
    if not _agree(compiled(inputs), expected, expected):
        raise Untraceable(located("its trace does not give the same values", frames))
    return compiled


def _random_inputs(shape: tuple[int, ...]) -> Array:
    """Every other row is positive, which suits roots and logarithms."""
    rng = np.random.default_rng(0)
    inputs = rng.standard_normal((_CHECKS, *shape))
    inputs[::2] = np.abs(inputs[::2])
    return inputs * 10 ** rng.uniform(-_DECADES, _DECADES, (_CHECKS, *shape[:-1], 1))


def _agree(found: Array, expected: Array, typical: Array) -> bool:
    sizes = np.abs(typical[np.isfinite(typical)])
    slack = _SAME * np.median(sizes[sizes > 0]) if sizes.any() else 0.0
    return found.shape == expected.shape and np.allclose(found, expected, _SAME, slack, True)
