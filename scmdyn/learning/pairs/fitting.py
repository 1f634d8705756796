"""Fits a scene to pairs of runs, and says how the counterfactual ones differed."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from scmdyn._errors import InferenceWarning, InputError, not_among
from scmdyn.graph.learned import with_training
from scmdyn.graph.prior import pooled_components
from scmdyn.graph.scene import Scene
from scmdyn.learning.conclusion import Fitted, concluded, spreads_of
from scmdyn.learning.fitting import checked_options
from scmdyn.learning.networks import first_training
from scmdyn.learning.pairs.algorithm import train
from scmdyn.learning.pairs.changes import amounts_of, as_arguments, changes_of
from scmdyn.learning.pairs.shooting import shoot
from scmdyn.learning.pairs.windows import Pair, measured, pairs_of
from scmdyn.learning.unknowns import Unknowns
from scmdyn.model.run import Run

_DIFFERENCES = ("dynamics", "network", None)
_VAGUE = 0.5  # an amount whose sd is this share of its prior's was hardly learned


def fit_pairs(
    scene: Scene,
    factual: Sequence[Run],
    counterfactual: xr.Dataset,
    *,
    changed: Any,
    difference: str | None,
    pool: bool | Iterable[str],
    seed: np.random.SeedSequence,
    window: float | None,
    steps: int,
    validation: float,
    solver: str | None,
    device: Any,
) -> tuple[Scene, Fitted, dict[str, Any]]:
    """The trained scene, and the arguments for `do`. `SCM.fit` describes what this takes."""
    window, steps, validation = checked_options(window, steps, validation)
    if not isinstance(difference, str | None) or difference not in _DIFFERENCES:
        raise not_among("difference", difference, _DIFFERENCES)
    pairs, rng = pairs_of(scene, factual, counterfactual), np.random.default_rng(seed)
    runs = [run for pair in pairs for run in pair]
    changes = changes_of(scene, changed, runs[0])
    if scene.networks:
        scene = with_training(scene, first_training(scene, runs, rng))
    pooled = pooled_components(scene, pool)
    if not (scene.networks or pooled.any() or changes):
        raise InputError(
            "There is nothing to fit: the graph has no neural part and no pooled unknown, and no "
            "parameter changed. Give a parameter a distribution, or name one in changed=."
        )
    # Without networks the priors leave nothing to overfit.
    options: dict[str, Any] = {"validation": validation if scene.networks else 0.0}
    options |= {"window": window, "steps": steps, "solver": solver, "device": device}
    # Only the fit for single runs knows causal priors, and values that differ between episodes.
    plain = not scene.by_episode and not any(network.part.priors for network in scene.networks)
    if difference == "network" and not plain:
        raise InputError(
            'difference="network" takes no causal priors and no known values over episode. '
            "Leave difference out."
        )
    if difference == "network" and not measured(runs):
        raise InputError(
            'difference="network" needs every position and velocity, with little noise. These '
            "runs lack some or are noisy, so leave difference out."
        )
    unknowns, findings = Unknowns(scene, pooled, amounts_of(changes)), None
    # Equation 5 weighs all points alike, and has no slope along a few listed values.
    suited = plain and not unknowns.levels and all(np.ptp(run.relative_noise) == 0 for run in runs)
    if difference == "network" or (suited and measured(runs)):
        findings = train(unknowns, pairs, changes, rng, difference=difference, **options)
    # Nor has it random effects.
    if findings is None or spreads_of(unknowns, findings)[1].any():
        findings = shoot(unknowns, pairs, changes, rng, **options)
    scene, fitted, draws = concluded(unknowns, findings, rng)
    amounts = np.median(unknowns.at(draws), axis=0)[len(unknowns.prior) :]
    whats = np.array([change.what for change in changes for _ in change.table])
    for what in dict.fromkeys(whats[draws.std(axis=0)[len(unknowns.prior) :] > _VAGUE]):
        warnings.warn(
            f"{what} hardly affects these runs, so its fitted change is little more than a "
            "guess. Add pairs in which it matters.",
            InferenceWarning,
            stacklevel=3,
        )
    return scene, fitted, as_arguments(changes, amounts) | _removal(pairs)


def _removal(pairs: list[Pair]) -> dict[str, Any]:
    """The bodies that every counterfactual run lacks, and that some factual run has."""
    seen, kept = (np.any([pair[side].present for pair in pairs], axis=(0, 1)) for side in (0, 1))
    gone = [pairs[0][0].scene.bodies[body] for body in np.flatnonzero(seen & ~kept)]
    return {"remove": gone} if gone else {}
