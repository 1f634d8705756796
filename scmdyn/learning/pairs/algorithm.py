"""Algorithm 1 on pairs whose states are measured: from windows to a trained scene."""

from collections.abc import Sequence
from contextlib import nullcontext
from itertools import islice
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor
from tqdm.auto import tqdm

from scmdyn.graph.scene import Scene
from scmdyn.learning.conclusion import Findings, Fitted
from scmdyn.learning.ensemble import LastLayer
from scmdyn.learning.heterogeneity import Heterogeneity
from scmdyn.learning.pairs.changes import Change
from scmdyn.learning.pairs.descent import Curvature
from scmdyn.learning.pairs.difference import DifferenceNetwork
from scmdyn.learning.pairs.equations import Errors, entry_sizes
from scmdyn.learning.pairs.shooting import check_start, compared
from scmdyn.learning.pairs.training import Trainer
from scmdyn.learning.pairs.variables import Scores, Variables
from scmdyn.learning.pairs.windows import Pair, Windows, windows_of
from scmdyn.learning.pilot import diverged
from scmdyn.learning.posterior import Mode
from scmdyn.learning.rollouts import checked_device
from scmdyn.learning.unknowns import Unknowns
from scmdyn.physics.neural import OUTPUT, POWER, WIDTH

_STEPS = 4  # frames that a window lasts by default
# Mean errors in a window, as shares of the motion's size. Pairs that differ leave more than the
# second.
_POOR, _EXACT = 0.005, 1e-5


def train(
    unknowns: Unknowns,
    pairs: Sequence[Pair],
    changes: Sequence[Change],
    rng: np.random.Generator,
    *,
    difference: str | None,
    window: float | None,
    steps: int,
    validation: float,
    solver: str | None,
    device: Any,
) -> Findings:
    scene, count = unknowns.scene, unknowns.count
    runs = [run for pair in pairs for run in pair]
    frame, sizes = runs[0].frame_time, entry_sizes(runs)
    windows = windows_of(pairs, _STEPS if window is None else max(round(window / frame), 1))
    check_start(unknowns, pairs, changes, rng.spawn(1)[0])
    place = nullcontext() if device is None else checked_device(device)
    with place, threadpool_limits(1, "blas"):
        network = DifferenceNetwork(runs[0], sizes, rng) if difference == "network" else None
        variables = Variables(unknowns, changes, len(network.spread) if network else 0)
        errors = Errors(scene, sizes, network or difference, "fast" if solver is None else solver)

        def residuals(rows: Tensor, batch: Windows) -> Tensor:
            return errors(variables.settings(rows), batch)

        trainer = Trainer(residuals, windows, variables.start(len(pairs)), validation, rng)
        curvature, taken = _run(trainer, steps)
        miss, held_out_miss = trainer.misses(scene.position)
        best = trainer.best.common
        mode = Mode(best[:count], curvature.covariance(np.arange(len(best)))[:count, :count])
        last_layer = _last_layer(scene, variables, trainer.best, curvature)
    duration, size = float(np.median(np.ptp(windows.time, axis=-1))), float(sizes[0])
    fitted = Fitted({}, size * miss, held_out_miss and size * held_out_miss, duration, taken)
    doubt = (
        f"The fitted model misses the runs by {trainer.error:.1%} of their motion within a "
        "window, so the fitted values may be off. Check the timing, the geometry, and that "
        "changed= names everything that differs."
    )
    agreement = Heterogeneity.none(int(unknowns.compared.sum()))
    findings = Findings([mode], agreement, last_layer, fitted, [doubt] * (trainer.error > _POOR))
    if trainer.error < _EXACT or not unknowns.compared.any():
        return findings
    return findings._replace(heterogeneity=compared(unknowns, pairs, changes, findings, rng))


def _run(trainer: Trainer, steps: int) -> tuple[Curvature, int]:
    taken = 0
    with tqdm(desc="fit", unit="step", disable=None) as progress:
        for error in islice(trainer, steps):
            taken += 1
            progress.set_postfix(error=error, refresh=False)
            progress.update()
    if trainer.curvature is None or trainer.error > 1:
        raise diverged()
    return trainer.curvature, taken


def _last_layer(
    scene: Scene, variables: Variables, best: Scores, curvature: Curvature
) -> LastLayer | None:
    weights = variables.network_weights(
        torch.tensor(best.common[None, best.declared : best.physical])
    )
    if weights is None:
        return None
    outputs = [row for n in scene.networks for row in range(n.first + OUTPUT, n.first + POWER)]
    last = np.flatnonzero(np.isin(variables.used // WIDTH, outputs))
    joint = curvature.covariance(np.append(np.arange(best.declared), best.declared + last))
    places, scale = variables.used[last], variables.spread[last]
    return LastLayer(weights[0].numpy(force=True), places, scale, joint)
