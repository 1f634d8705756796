"""Halves a Runge–Kutta step until it is accurate, for forces whose rate is not known beforehand.

The estimate of the error is the compiled engine's: see `scmdyn.engines.compiled.step_control`.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from scmdyn.engines.interface import CHATTER, SMOOTH
from scmdyn.physics.algebra import norm

# From a time and a state over a span: the new state, and the four stages' accelerations.
Attempt = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Sequence[Tensor]]]

_MOST_ATTEMPTS = 1000
_LEEWAY = 2  # so that a step which was sized by a rate passes


def halved(attempt: Attempt, time: Tensor, state: Tensor, span: Tensor, radius: Tensor) -> Tensor:
    """The state after `span[draw]`, or NaN for a draw that needs too many attempts."""
    left, stride = torch.ones_like(span), torch.ones_like(span)  # as shares of the span
    for _ in range(_MOST_ATTEMPTS):
        share = torch.minimum(stride, left)
        moved, stages = attempt(time + (1 - left) * span, state, share * span)
        passed = ~_too_rough(stages, share * span, radius)
        state = torch.where((passed & (left > 0))[:, None, None], moved, state)
        left, stride = left - share * passed, torch.where(passed, 2 * share, share / 2)
        if not left.any():
            return state
    return state.masked_fill((left > 0)[:, None, None], torch.nan)


@torch.no_grad()
def _too_rough(stages: Sequence[Tensor], span: Tensor, radius: Tensor) -> Tensor:
    first, second, third, fourth = stages
    third_difference = fourth - first - 3 * (third - second)
    second_difference = fourth - third - (second - first)
    error = torch.hypot(norm(third_difference), norm(second_difference)) / 24
    smooth = error <= _LEEWAY * SMOOTH * torch.maximum(norm(first), norm(fourth))
    matters = error * span[:, None] ** 2 > CHATTER * radius
    return (matters & ~smooth).any(1)
