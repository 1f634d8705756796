"""From a model to draws for each of its runs, with what there is to say about them."""

from collections.abc import Iterator, Sequence

import numpy as np

from scmdyn._arrays import Array
from scmdyn._formats import moment
from scmdyn.abduction.evidence import Mode
from scmdyn.abduction.importance import importance_draws, reweighted
from scmdyn.abduction.proposal import Proposal
from scmdyn.abduction.smc import CHAINS, LEEWAY, SWEEPS, Sample, sample
from scmdyn.abduction.smoother import is_large
from scmdyn.encoders.mixture import Mixture
from scmdyn.graph.mechanism import mechanism_in
from scmdyn.graph.sinking import sunk
from scmdyn.inference.adaptation import Tick, explained
from scmdyn.inference.brief_search import searched, with_other_modes
from scmdyn.inference.diagnostics import LEAST_EFFECTIVE, MOST_R_HAT, Diagnostics
from scmdyn.inference.misfit import spells, wrong_throughout
from scmdyn.inference.prior_modes import with_prior_modes
from scmdyn.inference.unpacking import unpacked
from scmdyn.model.draws import Draws
from scmdyn.model.run import Run
from scmdyn.model.state_space import StateSpaceModel

_FEWEST_SWEEPS = 12  # which is all that a misfit gets, as no sampling would cure it
_FULL_BUDGET = 2000  # numbers in the states of all frames, up to which a run gets all sweeps
_MOST_REPAIRED = 0.2  # of the stretches of units
_MOST_REPAIRED_IN_MUJOCO = 0.1  # where a repair stands for slopes that were wrong, not an event
_AGREES = 2.0  # sd
_CURVED = 10.0  # the `Proposal.curvature` beyond which chains can agree, and yet all be too narrow
_PRECISE, _NARROW = 0.01, 0.7  # a noise in radii, and a share of the proposal's sd
_PROBES = 100  # draws of the proposal, at least, for its mean and sd
_RIVAL = 0.02  # the share of the draws for which a second explanation is worth a note


def refined(
    model: StateSpaceModel,
    count: int,
    encoded: Sequence[Mixture],
    rng: np.random.Generator,
    tick: Tick,
    rough: bool = False,
) -> tuple[list[Draws], Diagnostics]:
    """With a `count` of no draws it only looks for misfits.

    `encoded` is what an encoder says of each run, if there is one. `rough` draws are weighed once.
    """
    with np.errstate(all="ignore"):  # draws that fly off become NaN, and are priced at infinity
        best, *others = searched(model, encoded, rng, tick)
        explanation = explained(model, best, rng, tick, rough)
        if explanation is None:
            problem = (
                f"{model.runs[0].label}The motion could not be integrated near these data. Check "
                "the units of the graph's parameters, forces and lengths against the data's."
            )
            return [], Diagnostics((problem,))
        modes, problems, notes = explanation
        if not count:
            return [], Diagnostics(tuple(problems))
        modes = with_prior_modes(with_other_modes(modes, others) if others else modes)
        adapted, fit, proposal = modes[0].model, modes[0].fit, Proposal(modes, rng)
        wrong = wrong_throughout(modes[0])
        large = wrong or _too_costly(adapted)
        curved = not large and fit.hits.any() and proposal.curvature(*rng.spawn(1)) > _CURVED
        sweeps = _FEWEST_SWEEPS if problems or curved else _budget(adapted)
        found = None
        if not large:
            proposed = importance_draws(proposal, count, rng, rough)
            found = reweighted(proposed, count, rng, rough) if rough or not curved else None
            found = found or sample(proposal, proposed, count, rng, tick, sweeps)
        unmixed = [] if found is None else list(_unmixed(adapted, found))
        doubted = bool(unmixed or curved)
        agrees = found is not None and _agrees(found, proposal, rng, doubted, len(modes) == 1)
        corrected = found is not None and not unmixed and not agrees
        if found is not None and corrected:
            kept = np.arange(count) * len(found.particles.atom) // count
            atom, normals, *_ = found.particles.rows(kept)
        else:
            atom = proposal.draw_atoms(count, rng)
            normals = rng.standard_normal((count, proposal.width), np.float32)
        draws, repaired = unpacked(model, proposal, atom, normals, corrected, rng, tick)
    if unmixed and not agrees:
        problems += unmixed
    elif mechanism_in(model.runs[0].scene.graph) and repaired > _MOST_REPAIRED_IN_MUJOCO:
        problems.append(
            f"{_label(adapted)}The model's motion is too rough for the smoother, as when a contact "
            "chatters in a fast slide, so the intervals may miss. Narrow the widest priors, or "
            "use a part of the run with no such contact."
        )
    elif not (corrected or wrong) and (repaired > _MOST_REPAIRED or not (found or large)):
        problems.append(
            f"{_label(adapted)}Few draws stay near these data, so the posterior is a Gaussian "
            "around the best fit, whose intervals may be too narrow. Use a shorter part of the run."
        )
    elif not corrected and not large:
        notes.append(
            f"{_label(adapted)}The sampler's chains did not mix, but all stay within the Laplace "
            "approximation. The draws are that approximation's."
        )
    problems += [problem for each in draws for problem in _never_sunk(each)]
    (problems if adapted.scales.exact else notes).extend(_correlation(adapted))
    notes += _rivalry(modes, proposal.mode_of(atom))
    notes += [note for run in adapted.runs for note in _left_out(run)]
    first = adapted.runs[0].channels[0]
    noise = fit.sds[adapted.scales.group[first.noise]]
    return draws, Diagnostics(
        tuple(problems),
        tuple(notes),
        misfit=float(noise / adapted.runs[0].noise_guess(first.name)),
        pareto_k=np.nan if found is None else found.pareto_k,
        spells=tuple(tuple(spell) for run in adapted.runs for spell in spells(run)),
    )


def _too_costly(model: StateSpaceModel) -> bool:
    """Whether the sampler's thousands of rollouts are left out, and the proposal's draws kept."""
    return is_large(model.stages) or mechanism_in(model.runs[0].scene.graph) is not None


def _budget(model: StateSpaceModel) -> int:
    share = _FULL_BUDGET / sum(run.seen.size for run in model.runs)
    return int(np.clip(SWEEPS * share, _FEWEST_SWEEPS, SWEEPS))


def _agrees(
    found: Sample, proposal: Proposal, rng: np.random.Generator, doubted: bool, one_mode: bool
) -> bool:
    """Whether chains that are `doubted` ended, on average, where the proposal has its unknowns.

    So are those that precise tracks leave far narrower than the proposal, as a ridge does.
    """
    run, start = proposal.model.runs[0], proposal.model.stages[0]
    precise = bool(run.scene.tangible) and run.noise_guess("position") < _PRECISE * run.radius
    ridged = precise and one_mode and not start.coordinates.levels
    if not (doubted or ridged):
        return False
    count, sampled = len(found.particles.atom) // CHAINS, found.particles.unknowns
    normals = rng.standard_normal((max(count, _PROBES), proposal.width))
    own = proposal.particles(proposal.draw_atoms(len(normals), rng), normals).unknowns
    near = np.abs(sampled.mean(axis=0) - own.mean(axis=0)) < _AGREES * own.std(axis=0) + 1e-9
    return bool(near.all() and (doubted or (sampled.std(axis=0) < _NARROW * own.std(axis=0)).any()))


def _label(model: StateSpaceModel) -> str:
    return model.runs[0].label if len(model.runs) == 1 else ""


def _never_sunk(draws: Draws) -> Iterator[str]:
    run = draws.run
    for body in np.flatnonzero(run.sunk[-1]):
        share = sunk(run.scene, draws.values, draws.states[:, -1:, :, run.scene.position])[
            ..., body
        ].mean()
        if share < 0.5:
            yield (
                f"{run.label}Body {run.scene.bodies[body]!r} leaves the run beside a sink at t = "
                f"{moment(run.time[run.sunk[:, body].argmax()])}, but the model sinks it in only "
                f"{share:.0%} of the draws. Check that sink's position and radius, or mark the "
                "ball as unseen with NaN alone."
            )


def _left_out(run: Run) -> Iterator[str]:
    if run.skipped is not None:
        frames, bodies = np.nonzero(run.skipped)
        yield (
            f"{run.label}An impact of body {run.scene.bodies[bodies[0]]!r} from t = "
            f"{moment(run.time[frames[0]])} lasts several frames. Impacts are taken as "
            f"instantaneous, so {len(frames)} points within such impacts were not used."
        )
    for body, offset in run.offsets:
        yield (
            f"{run.label}The track of body {run.scene.bodies[body]!r} circles about a smooth path, "
            f"as a marker does that is {offset:.2g} off its centre. Forecasts are of "
            "the centre."
        )
    if run.repeats:
        yield (
            f"{run.label}{run.repeats} frames show the one before them again, as a video's do when "
            "its frame rate is changed. They were not used."
        )
    if run.lag is not None and len(gaps := np.flatnonzero(np.diff(run.lag) > 0.9 * run.frame_time)):
        yield (
            f"{run.label}The recording dropped frames: all bodies leap ahead after t = "
            f"{moment(run.time[gaps[0]])}"
            + f", and {len(gaps) - 1} times more" * (len(gaps) > 1)
            + ". The lost time is allowed for, and forecasts keep to the data's own clock."
        )


def _correlation(model: StateSpaceModel) -> Iterator[str]:
    """With exact equations, a missing force can show in no other way, and biases the answer."""
    if model.correlation:
        yield (
            f"{_label(model)}The fit's errors in neighbouring frames are alike (correlation "
            f"{model.correlation:g}), and were taken for the tracker's. If it does not smooth, the "
            "graph may lack a force, such as drag."
            + " Leave model_error out to allow for both."
            * model.scales.exact
        )


def _unmixed(model: StateSpaceModel, found: Sample) -> Iterator[str]:
    names = model.stages[0].coordinates.prior.names
    watched = [names[own] for start, _ in model.episodes for own in start.owns]
    leeway = np.repeat([1.0, LEEWAY], [len(watched), len(model.scales.unknown) + 1])
    watched += [*model.scales.unknown, "the fit"]
    faults = np.maximum((found.r_hat - 1) / (MOST_R_HAT - 1), LEAST_EFFECTIVE / found.effective)
    worst = int(np.argmax(faults / leeway))
    if faults[worst] > leeway[worst]:
        yield (
            f"{_label(model)}The chains disagree about {watched[worst]} (R-hat "
            f"{found.r_hat[worst]:.2f}, {found.effective[worst]:.0f} effective draws; Pareto k "
            f"{found.pareto_k:.1f} at first), so the band may be too narrow. Ask for more draws, "
            "narrow the widest priors, or use a shorter run."
        )


def _rivalry(modes: list[Mode], chosen: Array) -> Iterator[str]:
    shares = np.bincount(chosen, minlength=len(modes)) / len(chosen)
    best = modes[shares.argmax()].fit
    for mode, share in zip(modes, shares, strict=True):
        differing = np.flatnonzero(mode.fit.hits != best.hits)
        if len(differing) and share > _RIVAL:
            contact = differing[0]
            stage = next(
                stage
                for index, stage, linear in best.transitions
                if linear.hits[contact] != mode.fit.linear[index].hits[contact]
            )
            a, b = (stage.scene.nodes[end] for end in stage.scene.contacts[contact].ends)
            yield (
                f"{stage.run.label}The data do not settle how {a!r} and {b!r} touched shortly "
                f"before t = {moment(stage.time[-1])}. The draws hold both explanations, the rarer "
                f"in {share:.0%} of them."
            )
