"""Algorithm 1 on pairs whose states are measured: from windows to a trained scene."""

import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits
from torch import Tensor
from tqdm.auto import tqdm

from scmdyn._arrays import Array
from scmdyn._errors import InferenceWarning
from scmdyn.graph.learned import with_priors, with_training
from scmdyn.graph.neural import OUTPUT, POWER, WIDTH
from scmdyn.graph.scene import Scene
from scmdyn.learning.descent import diverged
from scmdyn.learning.fitting import Fitted, new_priors
from scmdyn.learning.pairs.changes import Amounts, Change
from scmdyn.learning.pairs.descent import Curvature
from scmdyn.learning.pairs.difference import DifferenceNetwork
from scmdyn.learning.pairs.equations import Errors, entry_sizes
from scmdyn.learning.pairs.training import Trainer
from scmdyn.learning.pairs.variables import Variables
from scmdyn.learning.pairs.windows import Pair, Windows, windows_of
from scmdyn.learning.posterior import ensemble
from scmdyn.learning.rollouts import checked_device

_STEPS = 4  # frames that a window lasts by default
_POOR = 0.005  # a mean error in a window, as a share of the motion's size


def train(
    scene: Scene,
    pairs: Sequence[Pair],
    changes: Sequence[Change],
    pooled: Array,
    rng: np.random.Generator,
    *,
    difference: str | None,
    window: float | None,
    steps: int,
    validation: float,
    solver: str | None,
    device: Any,
) -> tuple[Scene, Fitted, Amounts]:
    runs = [run for pair in pairs for run in pair]
    frame, sizes = float(np.median(np.diff(runs[0].time))), entry_sizes(runs)
    windows = windows_of(pairs, _STEPS if window is None else max(round(window / frame), 1))
    place = nullcontext() if device is None else checked_device(device)
    with place, threadpool_limits(1, "blas"):
        network = DifferenceNetwork(runs[0], sizes, rng) if difference == "network" else None
        variables = Variables(scene, pooled, changes, len(network.spread) if network else 0)
        errors = Errors(scene, sizes, network or difference, "fast" if solver is None else solver)

        def residuals(rows: Tensor, batch: Windows) -> Tensor:
            return errors(variables.settings(rows), batch)

        trainer = Trainer(residuals, windows, variables.start(len(pairs)), validation, rng)
        curvature, taken = _run(trainer, steps)
        miss, held_out_miss = trainer.misses(scene.position)
        best, own = trainer.best.common, variables.unknowns
        sd = np.sqrt(np.diag(curvature.covariance(np.arange(len(best)))))
        alone = np.sqrt([curvature.covariance(np.array([i])).item() for i in range(own.stop)])
        priors = new_priors(scene, pooled, np.array([best[own], sd[own], alone]), 5)
        scene = _with_weights(with_priors(scene, priors), variables, best, curvature, rng)
    duration, size = float(np.median(np.ptp(windows.time, axis=-1))), float(sizes[0])
    fitted = Fitted(priors, size * miss, held_out_miss and size * held_out_miss, duration, taken)
    return scene, fitted, Amounts(best[variables.changes], sd[variables.changes])


def _run(trainer: Trainer, steps: int) -> tuple[Curvature, int]:
    taken = 0
    with tqdm(desc="fit", unit="step", disable=None) as progress:
        for error in islice(trainer, steps):
            taken += 1
            progress.set_postfix(error=error, refresh=False)
            progress.update()
    if trainer.curvature is None or trainer.error > 1:
        raise diverged()
    if trainer.error > _POOR:
        warnings.warn(
            f"The fitted model misses the runs by {trainer.error:.1%} of their motion within a "
            "window, so the fitted values may be off. Check the timing, the geometry, and that "
            "changed= names everything that differs.",
            InferenceWarning,
            stacklevel=5,
        )
    return trainer.curvature, taken


def _with_weights(
    scene: Scene, variables: Variables, best: Array, curvature: Curvature, rng: np.random.Generator
) -> Scene:
    """The trained weights, with the uncertainty of the last layers, in which outputs are linear."""
    if scene.training is None:
        return scene
    outputs = [row for n in scene.networks for row in range(n.first + OUTPUT, n.first + POWER)]
    last = np.flatnonzero(np.isin(variables.used // WIDTH, outputs))
    spread = ensemble(curvature.covariance(variables.weights.start + last), rng)
    deviations = np.zeros((len(spread), scene.training.weights.size))
    deviations[:, variables.used[last]] = spread * variables.spread[last]
    weights = scene.training.weights.copy()
    weights.flat[variables.used] += best[variables.weights] * variables.spread
    deviations = deviations.reshape(-1, *weights.shape)
    return with_training(scene, replace(scene.training, weights=weights, deviations=deviations))
