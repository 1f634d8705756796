"""Signs that the declared model cannot produce the data, as sentences."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.stats import chi2

from scmdyn._arrays import Array
from scmdyn.abduction.impact_clusters import Crowd, crowds
from scmdyn.abduction.riccati import Linear, solve
from scmdyn.abduction.smoother import Fit
from scmdyn.model.measurement import KNEE
from scmdyn.model.run import Run
from scmdyn.model.scales import NOISE_NAMES
from scmdyn.model.state_space import Chain, Start, Stretch

_WINDOW = 7  # frames, of which most must be far off to be more than a tracker's stray points
_RARE = 1e-4  # the chance that a right model shows such a disturbance anywhere
# Pushes beyond these are no longer small corrections to the equations.
_MOST_KICK, _MOST_DRIFT = 0.1, 0.25
_LEANING = 3.0  # log evidence
_EXCUSED_DRIFT, _EXCUSED_KICK = 0.5, 0.2
_HOPELESS = 6  # impacts in one crowd
_MOST_NOISE = 6.0  # times the roughness of the tracks


def misfits(chain: Chain, fit: Fit) -> list[str]:
    found = []
    for run, scores in zip(chain.runs, residuals(chain, fit), strict=True):
        stretches = [
            (stage, linear)
            for stage, linear in zip(chain.stages, fit.policy.linear, strict=True)
            if isinstance(stage, Stretch) and stage.course.run is run
        ]
        own = [*_strays(run, scores), *_noises(chain, run, fit.sds, scores)]
        own += [] if chain.scales.exact else _pushes(chain, stretches, fit.sds)
        found += [run.label + sentence for sentence in own]
    if not found and (crowd := tangle(chain, fit)):
        run = chain.stages[crowd.stage].course.run
        found.append(
            f"{run.label}From t = {crowd.time:.4g}, {crowd.size} impacts of "
            f"{_bodies(run, sorted(crowd.bodies))} come too fast for the frames to tell apart, and "
            "the fit leans on the model's error, so it may have misread them. Compare with the "
            "frames before or after them alone, or record at a higher rate."
        )
    return found


def leaning(chain: Chain, fit: Fit, excused: Iterable[int] = ()) -> bool:
    """Whether the data clearly call for the model's error, outside the `excused` stages."""
    linear = list(fit.policy.linear)
    for index in set(excused).intersection(range(len(linear))):
        gram, counts = linear[index].gram.copy(), linear[index].counts.copy()
        gram[0] += gram[-2] / _EXCUSED_DRIFT**2 + gram[-1] / _EXCUSED_KICK**2
        gram[-2:], counts[-2:] = 0.0, 0
        linear[index] = linear[index]._replace(gram=gram, counts=counts)
    tighter = fit.sds * np.append(np.ones(len(fit.sds) - 2), [0.1, 0.1])
    evidence = solve(linear, np.array([fit.sds, tighter])).log_evidence
    return not chain.scales.exact and evidence[0] - evidence[1] > _LEANING


def tangle(chain: Chain, fit: Fit) -> Crowd | None:
    """A crowd of impacts that may have been misread, since it alone calls for the model's error."""
    found = [c for c in crowds(chain, fit) if c.size > 2] if leaning(chain, fit) else []
    if not found or leaning(chain, fit, [crowd.stage for crowd in found]):
        return next((crowd for crowd in found if crowd.size > _HOPELESS), None)
    return max(found, key=lambda crowd: fit.strains[crowd.stage])


def residuals(chain: Chain, fit: Fit) -> Iterator[Array]:
    """For each run, the errors `[time, body, :]` in sd, and NaN where nothing was measured."""
    scores = {id(run): np.full(run.seen.shape, np.nan) for run in chain.runs}
    for stage, linear in zip(chain.stages, fit.policy.linear, strict=True):
        assert isinstance(stage, Start | Stretch) and linear.states is not None
        seen = stage.measurement
        errors = seen.errors(linear.states[None])[0] / (fit.sds[seen.group] * seen.relative)
        scores[id(stage.course.run)][seen.frame, seen.body, seen.entry] = errors
    yield from scores.values()


def _strays(run: Run, scores: Array) -> Iterator[str]:
    far = (np.abs(scores) > 1.5 * KNEE).any(axis=2)
    lasting = (uniform_filter1d(far.astype(float), _WINDOW, axis=0, mode="constant") > 0.7) & far
    if lasting.any():
        frame = int(np.argmax(lasting.any(axis=1)))
        bodies = np.flatnonzero(lasting[frame : frame + _WINDOW].any(axis=0))
        yield (
            f"The model cannot follow {_bodies(run, bodies)} from about t = {run.time[frame]:.4g}. "
            "Check the tracks there for swapped identities, and the graph for a missing wall or "
            "contact or a wrong radius."
        )


def _noises(chain: Chain, run: Run, sds: Array, scores: Array) -> Iterator[str]:
    for field, entries in run.fields.items():
        name, own = NOISE_NAMES[field], scores[..., entries]
        sd, size = sds[chain.scales.group[name]], np.nanmedian(np.abs(own)) / 0.6745
        worst = _bodies(run, [np.argmax(np.nansum(np.minimum(own**2, KNEE**2), axis=(0, 2)))])
        if name not in chain.scales.unknown and size > 1.3 + 3 / np.sqrt(np.isfinite(own).sum()):
            yield (
                f"The {field} is off by about {sd * size:.2g}, most for {worst}, but the noise was "
                f"given as {sd:.2g}. Leave noise out to have it inferred, or check the graph."
            )
        fresh = sd * np.sqrt(1 - chain.correlation**2)
        rough, spread = _MOST_NOISE * run.noise_guess(field), run.sizes[field]
        large = fresh > max(rough, 0.003 * spread) or sd > max(rough, 0.02 * spread)
        if name in chain.scales.unknown and large:
            yield (
                f"The {field} is off by about {sd:.2g}, most for {worst}, though the tracks are "
                f"smooth to {run.noise_guess(field):.1g}. Check the graph's known values and "
                "units, or allow more model_error."
            )


def _pushes(chain: Chain, stretches: list[tuple[Stretch, Linear]], sds: Array) -> Iterator[str]:
    course = stretches[0][0].course
    run, pushes = (
        course.run,
        np.array([s.point.control.reshape(course.shape) for _, s in stretches]),
    )
    squares = np.square(pushes).sum(axis=-1) / sds[-2:, None] ** 2
    limit = chi2.isf(_RARE / squares.size, course.shape[-1])
    for kind, most in ((1, _MOST_KICK), (0, _MOST_DRIFT)):
        index, body = np.unravel_index(squares[:, kind].argmax(), squares[:, kind].shape)
        stage, size = stretches[index][0], np.linalg.norm(pushes[index, kind, body])
        local = squares[index, kind, body] > limit and size > most / 2
        if not local and sds[kind - 2] < most:
            continue
        who, first, last = _bodies(run, [body]), run.time[stage.first], run.time[stage.last]
        when = f"between t = {first:.4g} and {last:.4g}"
        if kind:
            yield (
                f"An impact on {who} {when} departs from the contact law by {size:.0%} of its "
                "impulse. Check the known masses, radii and restitution, and whether the contact "
                "needs friction and the ball an inertia."
            )
        else:
            yield (
                f"{'A push' if local else 'A force'} that the graph does not explain acts "
                f"{'' if local else 'most '}on {who} {when}. Check for a missing wall, contact or "
                "force (gravity, drag), a wrong radius, or swapped identities."
            )
        return


def _bodies(run: Run, indices: Iterable[Any]) -> str:
    names = [repr(run.scene.bodies[index]) for index in indices]
    return f"body {names[0]}" if len(names) == 1 else f"the bodies {', '.join(names)}"
