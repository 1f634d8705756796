"""Learns neural parts and pooled unknowns from runs, on windows that grow as the fit improves."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from scmdyn._arguments import checked_count
from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn.graph.flatten import checked_number
from scmdyn.graph.learned import with_training
from scmdyn.graph.prior import pooled_components
from scmdyn.graph.scene import Scene
from scmdyn.learning.comparing import ComparingDescent
from scmdyn.learning.conclusion import Findings, Fitted, concluded
from scmdyn.learning.descent import MOSTLY, Descent
from scmdyn.learning.equations.fitting import fit_equations, has_weights
from scmdyn.learning.memory import Memory
from scmdyn.learning.misfit import Problem
from scmdyn.learning.modes import HILL, modes_from
from scmdyn.learning.networks import first_training, regrown
from scmdyn.learning.replay import rehearsed
from scmdyn.learning.unknowns import Unknowns
from scmdyn.learning.windows import Stretch, stretches_of
from scmdyn.model.run import Run
from scmdyn.parameters.domains import POSITIVE, Domain

_VALIDATION = Domain("between 0 and 0.5", "", 0.0, 0.5)
_BROKEN = 0.03  # a miss of a causal prior, as `Penalty.misses` measures it
_STRAINED = 1.5  # times the noise
_FINE = 1e-3  # an error, as a share of the scene, that a network leaves even on exact data


def fit(
    scene: Scene,
    runs: Sequence[Run],
    *,
    pool: bool | Iterable[str],
    seed: np.random.SeedSequence,
    window: float | None = None,
    steps: int = 30,
    validation: float = 0.2,
    solver: str | None = None,
    device: Any = None,
    memory: Memory = Memory(),  # noqa: B008
    rehearsals: int = 0,
) -> tuple[Scene, Fitted, Memory]:
    """The scene with trained weights and new priors. `SCM.fit` describes the arguments."""
    window, steps, validation = checked_options(window, steps, validation)
    options: dict[str, Any] = {"pool": pool, "seed": seed, "window": window, "steps": steps}
    options["validation"] = validation
    of_parts: dict[str, Any] = {"solver": solver, "device": device}
    of_parts |= {"memory": memory, "rehearsals": rehearsals}
    # The contacts of solids give least squares false minima, so their unknowns are sampled.
    sampled = scene.rigid and not scene.networks
    if not (scene.has_equations or has_weights(scene) or sampled):
        return _fit_parts(scene, runs, **options, **of_parts)
    if scene.networks and not scene.has_equations:  # built-in networks first, then users' modules
        scene, _, memory = _fit_parts(scene, runs, **options, **of_parts)
    elif memory.size or solver is not None or device is not None:
        raise InputError(
            "memory=, solver= and device= are for a NeuralForce or a NeuralContact among balls. "
            "Variables, solids, modules and deeper networks are fitted in another way. Leave "
            "those out."
        )
    scene, fitted = fit_equations(scene, runs, **options)
    return scene, fitted, memory


def _fit_parts(
    scene: Scene,
    runs: Sequence[Run],
    *,
    pool: bool | Iterable[str],
    seed: np.random.SeedSequence,
    window: float | None,
    steps: int,
    validation: float,
    solver: str | None,
    device: Any,
    memory: Memory,
    rehearsals: int,
) -> tuple[Scene, Fitted, Memory]:
    """For bodies, and the networks that the engines have built in."""
    rng, earlier = np.random.default_rng(seed), scene
    if memory.size and not scene.networks:
        raise InputError(
            "memory= is for neural parts, and the graph has none. The fitted priors already keep "
            "what earlier runs taught, so leave it out."
        )
    if scene.networks:
        scene = with_training(scene, first_training(scene, runs, rng))
    pooled = pooled_components(scene, pool)
    if not scene.networks and not pooled.any():
        raise InputError(
            "There is nothing to fit: the graph has no neural part and no pooled unknown. Add a "
            "NeuralForce, give a parameter a distribution, or name some unknowns in pool=."
        )
    # Without networks the priors leave nothing to overfit.
    stretches = stretches_of(runs, validation if scene.networks else 0.0, rng)
    if memory.kept and stretches:
        first, shared = stretches[-1].group + 1, pooled_components(earlier, pool)
        again = rehearsed(earlier, memory, shared, rehearsals, rng)
        stretches += [stretch._replace(group=first + stretch.group) for stretch in again]
        if again:
            scene = with_training(scene, regrown(scene, runs, [each.run for each in again], rng))
    every = [*runs, *(each.run for each in memory.kept)]
    problem = Problem(Unknowns(scene, pooled), every, (), solver, device)
    findings, values = solved(problem, stretches, rng, window, steps)
    scene, fitted, _ = concluded(problem.unknowns, findings, rng)
    if memory.size:
        used = [run for run in runs if id(run) in values]
        memory = memory.after(used, [values[id(run)] for run in used], rng)
    return scene, fitted, memory


def solved(
    problem: Problem,
    stretches: Sequence[Stretch],
    rng: np.random.Generator,
    window: float | None,
    steps: int,
) -> tuple[Findings, dict[int, Array]]:
    """Also gives the values that each run is found to have, by its `id`."""
    if all(stretch.held_out or stretch.replayed for stretch in stretches):
        raise InputError("No bodies stay present for three frames on end. Give longer runs.")
    with threadpool_limits(1, "blas"), tqdm(desc="fit", unit="step", disable=None) as progress:
        start, last_layer = np.zeros(problem.unknowns.count), None
        for _ in range(2):  # once more, if a restart finds that the first mode was a false one
            descent = ComparingDescent(problem, stretches, rng, progress, start)
            descent.lengthen(window)
            validation_error = descent.train(steps)
            if problem.spread.any():
                mode, last_layer = descent.with_weights()
                modes = [mode]
            else:
                modes = modes_from(descent, rng)
            if modes[0].cost > -HILL:
                break
            start = modes[0].mean
    error, duration = descent.error(~descent.windows.replayed), descent.windows.duration
    effects, doubts = descent.penalty.ranges(descent.estimate.shared), _doubts(problem, descent)
    fitted = Fitted({}, error, validation_error, duration, descent.steps, effects)
    return Findings(modes, descent.heterogeneity, last_layer, fitted, doubts), descent.values()


def checked_options(window: Any, steps: Any, validation: Any) -> tuple[float | None, int, float]:
    return (
        None if window is None else checked_number(window, POSITIVE, "window"),
        checked_count("steps", steps),
        checked_number(validation, _VALIDATION, "validation"),
    )


def _doubts(problem: Problem, descent: Descent) -> list[str]:
    penalty, best, doubts = descent.penalty, descent.estimate.shared, []
    if descent.lost() > MOSTLY:
        doubts.append(
            "The fitted model does not follow most of the data, even over windows of "
            f"{descent.windows.duration:.3g}. Check the units, the radii and the walls, widen the "
            "priors, or pass a shorter window=."
        )
    if not penalty:
        return doubts
    worst = penalty.effects[penalty.misses(best).argmax()].name
    strain = descent.error(~descent.windows.replayed) / problem.noise[0]
    if penalty.misses(best).max() > _BROKEN:
        doubt = f"The prior on the {worst} could not be held: see scm.fitted.effects."
    elif strain > _STRAINED and strain * problem.noise[0] > _FINE * problem.size[0]:
        doubt = (
            f"Held to its causal priors, the model misses the runs by {strain:.3g} × their noise."
        )
    else:
        return doubts
    cure = "Check their signs and units, or give them a tolerance=."
    return [*doubts, f"{doubt} The priors may contradict the runs or one another. {cure}"]
