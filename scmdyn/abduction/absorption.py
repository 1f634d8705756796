"""Holds the draws to the fact that a ball was sunk, which the likelihood of positions lacks."""

from collections.abc import Sequence

import numpy as np

from scmdyn._arrays import Array
from scmdyn.abduction.diagnostics import Diagnostics
from scmdyn.counterfactual.twin_rollout import Noise, Setting, unfold
from scmdyn.model.draws import Draws

_ENOUGH = 0.1  # the least share of the draws that the rest may be replaced by


def given_sinking(runs: Sequence[Draws]) -> tuple[list[Draws], Diagnostics]:
    """The draws in which the balls that left a run are sunk by the frame in which they left.

    A tracker may lose a ball early, so if few draws do that, it is enough that they sink it at all.
    The runs share their rows. Each other draw is replaced by one of these from near it.
    """
    kept, problems = np.ones(len(runs[0]) if runs else 0, bool), []
    for draws in (each for each in runs if each.run.sunk.any()):
        run, gone = draws.run, _gone(draws)
        for body in np.flatnonzero(run.sunk[-1]):
            frame = int(run.sunk[:, body].argmax())
            enough = [own for own in gone[:, [frame, -1], body].T & kept if own.mean() >= _ENOUGH]
            if enough:
                kept = enough[0]
            else:
                problems.append(
                    f"{run.label}Body {run.scene.bodies[body]!r} leaves the run beside a sink at "
                    f"t = {run.time[frame]:.4g}, but the model sinks it in only "
                    f"{gone[:, -1, body].mean():.0%} of the draws. Check that sink's position and "
                    "radius, or mark the ball as unseen with NaN alone."
                )
    if kept.all():
        return list(runs), Diagnostics(tuple(problems))
    rows = np.flatnonzero(kept)[np.arange(len(kept)) * kept.sum() // len(kept)]
    return [draws.take(rows) for draws in runs], Diagnostics(tuple(problems))


def _gone(draws: Draws) -> Array:
    """`[draw, time, body]`."""
    setting = Setting(draws.run.scene, draws.values, draws.state)
    noise = Noise(draws.disturbance, np.zeros((len(draws), 2)), np.random.default_rng(0))
    return np.isnan(unfold(draws.course, setting, noise, draws.run.time).states[..., 0])
