"""Integrates variables, with steps that follow the error.

It uses the explicit pair of Dormand and Prince (1980). Once the test of Hairer and Wanner (1996,
section IV.2) finds the equations stiff, it extrapolates the linearly implicit Euler method instead
(their section IV.9). A variable whose rate flips back and forth, as a speed does under dry
friction, slides along that switch as Filippov (1988) defines.
"""

from math import ceil, inf, isfinite, nan
from typing import Any, NamedTuple

import numba
import numpy as np

from scmdyn._arrays import Array
from scmdyn._compiling import cached
from scmdyn.engines.interface import ELAPSED_AT, STATE_AT, TIME_AT
from scmdyn.engines.tracing.native import call_at

_TOLERANCE = 2e-7  # of a variable's size, in each step. The step that is kept is better still.
_FLOOR = 1e-4  # a size counts as at least this share of the largest that it has been
_SAFETY, _MOST_CUT, _MOST_GROWTH = 0.9, 0.1, 5.0
_SHORTEST = 1e-11  # of a frame. So short a step passes, as it may straddle a jump from zero.
_MOST_STEPS = 50_000  # in one frame, after which a draw is given up
# A watched phase may advance this far in a step, and a switch is located to this share of a frame.
_SWEEP, _LOCATED = 0.9, 1e-8
_UNSTABLE, _STIFF = 2.0, 15  # the step times the fastest rate, and how many such steps tell
_COLUMNS = 5  # of the extrapolation table, which is its order
_FLIPS, _BAND = 6, 1e-9  # failed steps that show a switch, and its width as a share of the size

_TIMES = np.array([0, 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1])
_WEIGHTS = np.array(
    [
        [0, 0, 0, 0, 0, 0],
        [1 / 5, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0],
        [44 / 45, -56 / 15, 32 / 9, 0, 0, 0],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
    ]
)
_ERRORS = np.array([71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40])

# The rows of `work`: seven stages, which also hold the extrapolation table, and then these. Two
# square matrices follow them.
_NOW, _NEXT, _ERROR, _PEAK, _FLIPPED, _HALF_BAND, _RAW, _ABOVE, _SIXTH, WORK_ROWS = range(7, 17)

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
_INNER: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_kernel = numba.njit(**_INNER)


class _System(NamedTuple):
    """The equations of one draw: their `code`, and the `memory` that it reads and writes."""

    code: int
    places: Any
    epoch: float
    memory: Array
    work: Array


@cached(**_OPTIONS, nogil=True, no_cfunc_wrapper=True)
def integrate(
    code: int,
    places: Any,
    epoch: float,
    frames: Array,
    drive: Array,
    kept: Array,
    memory: Array,
    work: Array,
    constants: Array,
    first: Array,
    found: Array,
) -> None:
    """Fill `found[draw, kept frame, variable]`. A draw is NaN from where it is given up."""
    system = _System(code, places, epoch, memory, work)
    for draw in range(len(first)):
        for i in range(constants.shape[1]):
            memory[places.constants + i] = constants[draw, i]
        for i in range(first.shape[1]):
            work[_NOW, i] = found[draw, 0, i] = first[draw, i]
            work[_PEAK, i], work[_HALF_BAND, i] = abs(first[draw, i]), 0.0
        stride, unstable, slot = inf, 0, 1
        for frame in range(1, len(frames)):
            for i in range(drive.shape[1]):
                memory[places.drive + i] = drive[frame - 1, i]
            if stride > 0:
                stride, unstable = _cross(
                    system, frames[frame - 1], frames[frame], stride, unstable
                )
            if frame == kept[slot]:
                for i in range(first.shape[1]):
                    found[draw, slot, i] = work[_NOW, i] if stride > 0 else nan
                slot += 1


@_kernel
def _cross(system: _System, start: float, end: float, stride: float, unstable: int) -> Any:
    """Move through one frame. Gives the next step to try, or zero, and the count of `unstable`."""
    work, frame, left = system.work, end - start, end - start
    _begin(system, start)
    for i in range(work.shape[1]):
        work[_FLIPPED, i] = 0.0
        if not isfinite(work[0, i]):
            return 0.0, unstable
    for _ in range(_MOST_STEPS):
        # Even steps stay the same under a small nudge, so finite differences are smooth.
        h = left / ceil(left / stride) if left > stride else left
        stiff = unstable >= _STIFF
        _extrapolated(system, end - left, h) if stiff else _dormand_prince(system, end - left, h)
        excess, worst = _excess(work)
        if h > _LOCATED * frame:
            excess = max(excess, (_swept(system) / _SWEEP) ** 5)
        factor = min(max(_SAFETY * excess**-0.2, _MOST_CUT), _MOST_GROWTH)
        if excess > 1 and (h > _SHORTEST * frame or excess == inf):
            if h <= _SHORTEST * frame:
                break
            stride = h * factor
            if not stiff and _slides(work, worst, frame):
                _begin(system, end - left)
            continue
        if not stiff and left > _STIFF * h and _is_unstable(work, h):
            unstable += 1
        stride = max(stride, h * factor) if factor == _MOST_GROWTH else h * factor
        for i in range(work.shape[1]):
            work[_NOW, i], work[0, i] = work[_NEXT, i], work[6, i]
            work[_PEAK, i] = max(work[_PEAK, i], abs(work[_NOW, i]))
        _keep_watched(system)
        left -= h
        if not left > 0:
            return stride, unstable
    return 0.0, unstable


@_kernel
def _begin(system: _System, time: float) -> None:
    _rates(system, time, _NOW, 0)
    _keep_watched(system)


@_kernel
def _rates(system: _System, time: float, state: int, result: int) -> None:
    """The rates at the row `state` of the work, into its row `result`."""
    memory, work, outputs = system.memory, system.work, system.places.outputs
    count, sliding = work.shape[1], False
    memory[TIME_AT], memory[ELAPSED_AT] = system.epoch + time, time
    for i in range(count):
        memory[STATE_AT + i] = work[state, i]
        sliding |= work[_HALF_BAND, i] > 0
    _evaluate(system)
    for i in range(count):
        work[result, i] = memory[outputs + i]
    if sliding:
        _blend(system, result)


@numba.njit(**_OPTIONS, inline="always")
def _evaluate(system: _System) -> None:
    weights = system.memory.ctypes.data + 8 * system.places.weights
    call_at(system.code, np.int64(weights), system.memory, 0, system.places.outputs)  # type: ignore[call-arg]


@_kernel
def _blend(system: _System, result: int) -> None:
    """Where both sides of a switch push a variable back, take the mix of them that holds it."""
    memory, work, outputs = system.memory, system.work, system.places.outputs
    count = work.shape[1]
    for j in range(count):
        work[_RAW, j] = work[result, j]
    for i in range(count):
        value, half = memory[STATE_AT + i], work[_HALF_BAND, i]
        if half == 0:
            continue
        memory[STATE_AT + i] = value + half
        _evaluate(system)
        for j in range(count):
            work[_ABOVE, j] = memory[outputs + j]
        memory[STATE_AT + i] = value - half
        _evaluate(system)
        memory[STATE_AT + i] = value
        above, below = work[_ABOVE, i], memory[outputs + i]
        if below > above:
            share = min(max(below / (below - above), 0.0), 1.0)
            for j in range(count):
                mixed = share * work[_ABOVE, j] + (1 - share) * memory[outputs + j]
                work[result, j] += mixed - work[_RAW, j]


@_kernel
def _slides(work: Array, i: int, frame: float) -> bool:
    """After a failed step: whether a variable's rate has now flipped too often to be smooth."""
    low, high = inf, -inf
    for stage in range(7):
        low, high = min(low, work[stage, i]), max(high, work[stage, i])
    work[_FLIPPED, i] += low < 0 < high < inf
    if work[_FLIPPED, i] < _FLIPS or work[_HALF_BAND, i] > 0:
        return False
    work[_PEAK, i] = max(work[_PEAK, i], frame * min(-low, high))
    work[_HALF_BAND, i] = _BAND * work[_PEAK, i]
    return True


@_kernel
def _dormand_prince(system: _System, time: float, h: float) -> None:
    work = system.work
    for stage in range(1, 7):
        for i in range(work.shape[1]):
            slope = 0.0
            for earlier in range(stage):
                slope += _WEIGHTS[stage, earlier] * work[earlier, i]
            work[_SIXTH, i], work[_NEXT, i] = work[_NEXT, i], work[_NOW, i] + h * slope
        _rates(system, time + _TIMES[stage] * h, _NEXT, stage)
    for i in range(work.shape[1]):
        slope = 0.0
        for stage in range(7):
            slope += _ERRORS[stage] * work[stage, i]
        work[_ERROR, i] = h * slope


@_kernel
def _is_unstable(work: Array, h: float) -> bool:
    """The last two stages are at one time, so they show how the rates change with the state."""
    rates = states = 0.0
    for i in range(work.shape[1]):
        rates += ((work[6, i] - work[5, i]) / _size(work, i)) ** 2
        states += ((work[_NEXT, i] - work[_SIXTH, i]) / _size(work, i)) ** 2
    return h * h * rates > _UNSTABLE**2 * states > 0


@_kernel
def _extrapolated(system: _System, time: float, h: float) -> None:
    """Take 1, 2, ... steps of (1 − h J) Δ = h f, and extrapolate their changes to h = 0."""
    work, count = system.work, system.work.shape[1]
    jacobian, matrix = work[WORK_ROWS : WORK_ROWS + count], work[WORK_ROWS + count :]
    for j in range(count):
        for i in range(count):
            work[_NEXT, i] = work[_NOW, i]
        work[_NEXT, j] += 1e-7 * _size(work, j)
        _rates(system, time, _NEXT, 6)
        for i in range(count):
            jacobian[i, j] = (work[6, i] - work[0, i]) / (work[_NEXT, j] - work[_NOW, j])
    for steps in range(1, _COLUMNS + 1):
        for i in range(count):
            work[_NEXT, i] = work[_NOW, i]
        for step in range(1, steps + 1):
            _rates(system, time + h * step / steps, _NEXT, 6)
            _solve(jacobian, h / steps, matrix, work[6])
            for i in range(count):
                work[_NEXT, i] += h / steps * work[6, i]
        for i in range(count):  # Aitken and Neville's scheme, in the rows 1 to `steps`
            work[steps, i] = work[_NEXT, i] - work[_NOW, i]
            for row in range(steps - 1, 0, -1):
                work[row, i] = work[row + 1, i] + (work[row + 1, i] - work[row, i]) / (
                    steps / row - 1
                )
    for i in range(count):
        work[_NEXT, i], work[_ERROR, i] = work[_NOW, i] + work[1, i], work[1, i] - work[2, i]
    _rates(system, time + h, _NEXT, 6)


@_kernel
def _solve(jacobian: Array, h: float, matrix: Array, vector: Array) -> None:
    """Replace `vector` by (1 − h J)⁻¹ times it: Gaussian elimination with partial pivoting."""
    count = len(vector)
    for i in range(count):
        for j in range(count):
            matrix[i, j] = (i == j) - h * jacobian[i, j]
    for k in range(count):
        pivot = k
        for i in range(k + 1, count):
            pivot = i if abs(matrix[i, k]) > abs(matrix[pivot, k]) else pivot
        vector[k], vector[pivot] = vector[pivot], vector[k]
        for j in range(k, count):
            matrix[k, j], matrix[pivot, j] = matrix[pivot, j], matrix[k, j]
        for i in range(k + 1, count):
            factor = matrix[i, k] / matrix[k, k]
            vector[i] -= factor * vector[k]
            for j in range(k, count if factor else k):
                matrix[i, j] -= factor * matrix[k, j]
    for i in range(count - 1, -1, -1):
        for j in range(i + 1, count):
            vector[i] -= matrix[i, j] * vector[j]
        vector[i] /= matrix[i, i]


@_kernel
def _size(work: Array, i: int) -> float:
    return max(abs(work[_NOW, i]), _FLOOR * work[_PEAK, i], 1e-150)


@_kernel
def _excess(work: Array) -> Any:
    """The error of the step just tried over what is allowed, and the variable that has the most."""
    most, worst = 0.0, 0
    for i in range(work.shape[1]):
        excess = abs(work[_ERROR, i]) / (_TOLERANCE * max(_size(work, i), abs(work[_NEXT, i])))
        if not (excess < inf and isfinite(work[6, i])):
            return inf, i
        if excess > most:
            most, worst = excess, i
    return most, worst


@_kernel
def _keep_watched(system: _System) -> None:
    first, count = system.places.watched, system.places.watches
    for i in range(first, first + count):
        system.memory[i + count] = system.memory[i]


@_kernel
def _swept(system: _System) -> float:
    """The largest change in a watched value. Samples alone could miss a fast drive or a pulse."""
    first, count, largest = system.places.watched, system.places.watches, 0.0
    for i in range(first, first + count):
        change = abs(system.memory[i] - system.memory[i + count])
        largest = change if change > largest else largest
    return largest
