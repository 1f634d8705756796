"""Abduction by the likelihood: from runs that share some unknowns to draws for each."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from scmdyn._arrays import Array
from scmdyn.abduction.approximation import approximated, near, too_large
from scmdyn.abduction.diagnostics import LEAST_EFFECTIVE, MOST_R_HAT, Diagnostics
from scmdyn.abduction.evidence import Tuned
from scmdyn.abduction.misfit import leaning, misfits
from scmdyn.abduction.mixture import Mixture, Walkers
from scmdyn.abduction.modes import find_modes
from scmdyn.abduction.remeasuring import wrong_lengths
from scmdyn.abduction.smc import SWEEPS, Sample, sample
from scmdyn.abduction.unpacking import by_run
from scmdyn.model.draws import Draws
from scmdyn.model.gaussians import Gaussian
from scmdyn.model.state_space import Chain, Start

_LEEWAY = 8.0  # a rough idea of the scales is enough for a band


def refined(
    chain: Chain,
    draws: int,
    proposal: Gaussian | None,
    rng: np.random.Generator,
    tick: Callable[[], object],
) -> tuple[list[Draws], Diagnostics]:
    """With no `draws` it only looks for misfits."""
    if too_large(chain):
        return approximated(chain, draws, proposal, rng)
    with np.errstate(all="ignore"):  # draws that fly off become NaN, and are priced at infinity
        chain, modes = find_modes(chain, proposal, rng, tick)
        run, fit = chain.runs[0], modes[0].fit
        if not np.isfinite(fit.cost):
            problem = (
                f"{run.label}The motion could not be integrated near these data. Check the units "
                "of the graph's springs, masses, forces and lengths against those of the data."
            )
            return [], Diagnostics((problem,))
        faults = misfits(chain, fit)
        if faults or chain.correlation or leaning(chain, fit):
            faults = [*wrong_lengths(chain, fit), *faults]
        if not draws:
            return [], Diagnostics(tuple(faults))
        mixture = Mixture(chain, modes, rng)
        sweeps = SWEEPS // 3 if faults else SWEEPS  # no sampling would cure a misfit
        result = sample(mixture, draws, partial(_watched, mixture), rng, tick, sweeps)
    if result is None:
        problem = (
            f"{run.label}No draw stays near these data, so the posterior is an approximation "
            "around the best fit, and its intervals mean little. Use a shorter part of the run."
        )
        return near(chain, fit, draws, rng), Diagnostics((*faults, problem))
    walkers = result.walkers.rows(np.arange(draws) * len(result.walkers.atom) // draws)
    unknowns, exact = slice(mixture.unknown.sum() or None), chain.scales.exact
    diagnostics = Diagnostics(
        (*faults, *_unmixed(chain, result), *(_correlation(chain) if exact else ())),
        (
            *_rivalry(chain, modes, mixture.mode_of(walkers.atom)),
            *_softness(chain),
            *(() if exact else _correlation(chain)),
        ),
        float(result.r_hat[unknowns].max()),
        float(result.effective[unknowns].min()),
        float(fit.sds[chain.scales.group["noise"]] / run.noise_guess("position")),
        result.pareto_k,
    )
    sds = mixture.sds[walkers.atom]
    return list(by_run(chain, walkers.controls, walkers.log_density, sds)), diagnostics


def _softness(chain: Chain) -> Iterator[str]:
    for run, skipped in chain.skipped.items():
        frames, bodies = np.nonzero(skipped)
        yield (
            f"{run.label}An impact of body {run.scene.bodies[bodies[0]]!r} from t = "
            f"{run.time[frames[0]]:.4g} lasts several frames. Impacts are taken as instantaneous, "
            f"so {len(frames)} points within such impacts were not used."
        )


def _correlation(chain: Chain) -> Iterator[str]:
    """With exact equations, a missing force can show in no other way, and biases the answer."""
    if chain.correlation:
        cure = " Leave model_error out to allow for both." if chain.scales.exact else ""
        yield (
            f"{chain.runs[0].label if len(chain.runs) == 1 else ''}The fit's errors in "
            f"neighbouring frames are alike (correlation {chain.correlation:g}), and were taken "
            "for the tracker's. If it does not smooth, the graph may lack a force, such as drag."
            + cure
        )


def _watched(mixture: Mixture, walkers: Walkers) -> tuple[Array, Array]:
    scales = mixture.chain.scales.scores_of(mixture.sds[walkers.atom])
    return walkers.controls[:, mixture.unknown], np.column_stack([scales, walkers.log_density])


def _unmixed(chain: Chain, result: Sample) -> Iterator[str]:
    names = chain.coordinates.prior.names
    watched = [names[own] for s in chain.stages if isinstance(s, Start) for own in s.owns]
    leeway = np.repeat([1.0, _LEEWAY], [len(watched), len(chain.scales.unknown) + 1])
    watched += [*chain.scales.unknown, "the fit"]
    faults = np.maximum((result.r_hat - 1) / (MOST_R_HAT - 1), LEAST_EFFECTIVE / result.effective)
    worst = int(np.argmax(faults / leeway))
    if faults[worst] > leeway[worst]:
        r_hat, effective = result.r_hat[worst], result.effective[worst]
        yield (
            f"{chain.runs[0].label if len(chain.runs) == 1 else ''}The chains disagree about "
            f"{watched[worst]} (R-hat {r_hat:.2f}, {effective:.0f} effective draws; Pareto k "
            f"{result.pareto_k:.1f} at first), so the band "
            "may be too narrow. Ask for more draws, narrow the widest priors, or use a shorter run."
        )


def _rivalry(chain: Chain, modes: list[Tuned], chosen: Array) -> Iterator[str]:
    scene, shares = chain.runs[0].scene, np.bincount(chosen, minlength=len(modes)) / len(chosen)
    best = modes[shares.argmax()].fit
    for mode, share in zip(modes, shares, strict=True):
        if mode.fit is not best and share > 0.02:
            contact = np.flatnonzero(mode.fit.contacts != best.contacts)[0]
            stage = next(
                stage
                for stage, a, b in zip(chain.stages, best.policy.linear, mode.fit.policy.linear)  # noqa: B905
                if a.hits is not None and b.hits is not None and a.hits[contact] != b.hits[contact]
            )
            run, frames = stage.course.run, stage.measurement.frame
            a, b = (scene.nodes[end] for end in scene.contacts[contact].ends)
            when = f" shortly before t = {run.time[frames.max()]:.4g}" if len(frames) else ""
            yield (
                f"{run.label}The data do not settle how {a!r} and {b!r} touched{when}. The draws "
                f"hold both explanations, the rarer in {share:.0%} of them."
            )
