"""From runs that share some unknowns to draws for each."""

from collections.abc import Callable, Iterator, Sequence
from math import prod

import numpy as np
from scipy.special import log_softmax, logsumexp, softmax

from scmdyn._arrays import Array
from scmdyn.abduction.mixing import mixing
from scmdyn.graph.belief import Belief
from scmdyn.graph.parts import Body
from scmdyn.graph.prior import Prior
from scmdyn.graph.scene import Scene
from scmdyn.inference.anchored.course import AnchoredDraws
from scmdyn.inference.anchored.flaws import Flaws
from scmdyn.inference.anchored.misfit import misfits
from scmdyn.inference.anchored.population import (
    Block,
    Population,
    listed,
    resampled,
    tempered,
)
from scmdyn.inference.anchored.roughness import shape_errors
from scmdyn.inference.anchored.shots import Shot, Shots
from scmdyn.inference.diagnostics import Diagnostics
from scmdyn.model.draws import Draws
from scmdyn.model.gaussians import Gaussian
from scmdyn.model.run import Run
from scmdyn.model.scales import NOISE_NAMES, Scales

_GRID = np.linspace(-4.0, 4.0, 17)  # the prior scores at which the model's error is tried
_MOST_LISTED = 600  # settings of the unknowns
_PATHS = 200  # distinct paths of a rigid scene, each of which costs every forecast a rollout
_MOST_POOLED = 16  # runs, beyond which the crowd grows no more
_FEWEST = 20  # distinct walkers


class _Judge:
    """One run's likelihood at its `columns` of the scores. No setting is simulated twice."""

    def __init__(self, shots: Shots, carried: Gaussian | None, columns: Array, sds: Array) -> None:
        self.shots, self.carried, self._columns, self._sds = shots, carried, columns, sds
        self.prior = Prior(shots.scene)
        self._found: dict[bytes, tuple[Array, ...]] = {}

    def __call__(self, scores: Array) -> Array:
        return self._looked_up(scores, 0)

    def shot(self, scores: Array) -> Shot:
        return Shot(*(self._looked_up(scores, 1 + item) for item in range(len(Shot._fields))))

    def settings(self, scores: Array) -> tuple[Array, Array]:
        """The unknowns' values, and the scores of what is hidden in the first state."""
        own, hidden = np.hsplit(scores[:, self._columns], [len(self.prior)])
        if self.carried is not None:
            own = self.carried.mean + own @ self.carried.cholesky.T
        return self.prior.at(own), hidden

    def _looked_up(self, scores: Array, item: int) -> Array:
        unknowns, hidden = self.settings(scores)
        keys = [row.tobytes() for row in np.hstack([unknowns, hidden])]
        new = {key: row for row, key in enumerate(keys) if key not in self._found}
        if rows := list(new.values()):
            shot = self.shots.fire(self.prior.fill(unknowns[rows]), hidden[rows])
            heights = self.shots.log_likelihood(shot.misses, *self._sds[:, -2:].T)
            self._found.update(zip(new, zip(heights, *shot, strict=True), strict=True))
        return np.array([self._found[key][item] for key in keys])


def anchored(
    runs: Sequence[Run],
    scales: Scales,
    pooled: Array,
    draws: int,
    guess: Gaussian | None,
    rng: np.random.Generator,
    tick: Callable[[], object],
) -> tuple[list[Draws], Diagnostics]:
    """With no `draws`, it gives the verdict alone."""
    belief = runs[0].scene.belief
    carried = None if belief is None else _relaxed(belief)
    prior, grid, wanted, draws = Prior(runs[0].scene), _scale_grid(scales), draws, max(draws, 1)
    sds = _sds(scales, grid)
    with np.errstate(all="ignore"):  # draws that fly off become NaN, and count as wide misses
        judges, blocks = _judges(runs, scales, pooled, carried, sds)
        log_prior = log_softmax(-np.square(grid).sum(axis=1) / 2)
        crowd, exact = _population(
            judges, blocks, log_prior, None if carried else guess, draws, rng, tick
        )
        count = min(draws, _PATHS) if runs[0].scene.rigid else draws
        chosen, which = resampled(crowd.weights, count, rng), rng.permutation(draws) % count
        scores, heights = crowd.scores[chosen], crowd.heights[chosen]
        drawn, shots = _drawn(scales, grid, heights, rng), [judge.shot(scores) for judge in judges]
        typical = np.median(drawn, axis=0)[-2:]
        if rigid := runs[0].scene.rigid:
            # Tipping and sliding follow the equations far better than impacts do, and would make
            # the kicks seem small. So only stretches that hold an impact size them.
            struck, (drift, kick) = log_prior, sds[:, -2:].T
            for judge, shot in zip(judges, shots, strict=True):
                struck = struck + judge.shots.log_likelihood(shot.misses, drift, kick, shot.struck)
            drawn[:, -1] = _drawn(scales, grid, struck, rng)[:, -1]
        unknowns = list(_with_idle_redrawn(judges, prior, pooled, scores, shots, which, rng))
        named = scales.named(drawn[which])
        if "shape_error" in named:
            middle = [
                j.prior.fill(np.median(u, axis=0)) for j, u in zip(judges, unknowns, strict=True)
            ]
            named["shape_error"] = shape_errors(
                [j.shots for j in judges], middle, scales, draws, rng
            )
        found: list[Draws] = []
        for judge, own in zip(judges, unknowns, strict=True):
            values, hidden = judge.settings(scores)
            run = judge.shots.run
            paths = judge.shots.paths(judge.prior.fill(values), hidden, drawn[:, -1], rng)
            own_scales = named | _noises(scales, run, draws, rng)
            density = logsumexp(heights, axis=1)
            found.append(
                AnchoredDraws(
                    run,
                    own,
                    paths[which, :1],
                    None,
                    own_scales,
                    scales,
                    density[which],
                    paths=paths,
                    which=which,
                    offsets=rng.standard_normal((draws, 2, len(run.scene.bodies), run.scene.axes)),
                    flaws=Flaws.drawn(run.scene, draws, rng) if rigid else None,
                )
            )
    verdicts = [misfits(j.shots, s.misses, *typical) for j, s in zip(judges, shots, strict=True)]
    problems = [problem for own, _ in verdicts for problem in own]
    label = runs[0].label if len(runs) == 1 else ""
    r_hat, effective = (1.0, float(count)) if exact else _mixing(crowd, count)
    if effective < min(_FEWEST, count):
        problems.append(
            f"{label}The draws hold only about {effective:.0f} different settings of the unknowns, "
            "so the band may be too narrow. Ask for more draws, or narrow the widest priors."
        )
    notes = tuple(label + note for note in _notes(crowd, judges))
    misfit = max(size for _, size in verdicts)
    return found * bool(wanted), Diagnostics(tuple(problems), notes, r_hat, effective, misfit)


def _relaxed(belief: Belief) -> Gaussian:
    scores = belief.sample(4000, np.random.default_rng(0))
    return Gaussian.of(scores.mean(axis=0), np.atleast_2d(np.cov(scores.T)))


def _scale_grid(scales: Scales) -> Array:
    """`[point, unknown scale]`. The noises stay at one point: the tracks' roughness tells them."""
    axes = [_GRID if name in ("drift", "model_error") else [0.0] for name in scales.unknown]
    return np.array(np.meshgrid(*axes)).reshape(len(axes), -1).T if axes else np.zeros((1, 0))


def _drawn(scales: Scales, grid: Array, heights: Array, rng: np.random.Generator) -> Array:
    """Sds for each row of `heights[draw, point]`, from a cell of the grid that is drawn by them."""
    below = softmax(heights, axis=1).cumsum(axis=1)[:, :-1] < rng.random((len(heights), 1))
    points = grid[below.sum(axis=1)]
    return _sds(scales, points + (_GRID[1] - _GRID[0]) * (rng.random(points.shape) - 0.5))


def _sds(scales: Scales, scores: Array) -> Array:
    sds = scales.sds(scores)
    sds[:, -2:] *= not scales.exact
    return sds


def _noise(scales: Scales, run: Run, field: str) -> float:
    name = NOISE_NAMES[field]
    if name in scales.unknown:
        return float(np.clip(run.noise_guess(field), *scales.bounds(name)))
    return float(scales.priors[name])  # type: ignore[arg-type]


def _noises(scales: Scales, run: Run, draws: int, rng: np.random.Generator) -> dict[str, Array]:
    found = {}
    for field, entries in run.fields.items():
        if (name := NOISE_NAMES[field]) in scales.unknown:
            doubt = 1.5 / np.sqrt(np.isfinite(run.seen[..., entries]).sum())
            sd = _noise(scales, run, field) * np.exp(doubt * rng.standard_normal(draws))
            found[name] = np.clip(sd, *scales.bounds(name))
    return found


def _judges(
    runs: Sequence[Run], scales: Scales, pooled: Array, carried: Gaussian | None, sds: Array
) -> tuple[list[_Judge], list[Block]]:
    """The scores begin with all of the first run's unknowns. Each run then adds its own."""
    judges, prior, used = [], Prior(runs[0].scene), len(pooled)
    if carried is not None:  # a factor in which what is pooled depends on nothing else
        order = np.argsort(~pooled, kind="stable")
        factor = carried.marginal(order).cholesky[np.ix_(*[np.argsort(order)] * 2)]
        carried = Gaussian(carried.mean, factor)
    shared = np.flatnonzero(pooled & (len(runs) > 1))
    blocks = [Block(shared, range(len(runs)))]
    for index, run in enumerate(runs):
        shots = Shots(run, {field: _noise(scales, run, field) for field in run.fields})
        columns = np.arange(len(prior) + shots.hidden)
        own = np.setdiff1d(columns, shared)
        new = own if index else own[own >= len(prior)]
        columns[new], used = used + np.arange(len(new)), used + len(new)
        judges.append(_Judge(shots, carried, columns, sds))
        blocks.append(Block(columns[own], [index]))
    return judges, [block for block in blocks if len(block.columns)]


def _population(
    judges: Sequence[_Judge],
    blocks: Sequence[Block],
    log_prior: Array,
    guess: Gaussian | None,
    draws: int,
    rng: np.random.Generator,
    tick: Callable[[], object],
) -> tuple[Population, bool]:
    """The weighted settings, and whether they are all that there are."""
    scene = judges[0].shots.scene
    prior, width = Prior(scene), sum(len(block.columns) for block in blocks)
    if width == len(prior) and prior.discrete.all() and not (width and judges[0].carried):
        levels = [prior.levels(component)[1:] for component in range(width)]
        if prod(len(scores) for _, scores in levels) <= _MOST_LISTED:
            return listed(judges, log_prior, levels), True
    count, sweeps = max(draws // 4, 256), 100
    if scene.rigid:  # its rollouts cost a hundred times as much
        count, sweeps = max(draws // 12, 64), min(12 + 10 * int(np.sum(~prior.discrete)), 60)
        # Few settings may hold a pile up, and those are cheap to try.
        count *= 1 + all(judge.shots.still for judge in judges)
        # Pooled runs make the likelihood sharp and rugged, and a small crowd settles on one bump.
        count = round(count * min(len(judges), _MOST_POOLED) ** 0.5)
    guess = guess if len(prior) else None
    return tempered(judges, log_prior, blocks, guess, count, sweeps, rng, tick), False


def _with_idle_redrawn(
    judges: Sequence[_Judge],
    prior: Prior,
    pooled: Array,
    scores: Array,
    shots: Sequence[Shot],
    which: Array,
    rng: np.random.Generator,
) -> Iterator[Array]:
    """Each run's `unknowns[draw, :]`. Those that never acted come afresh from the prior."""
    idle = np.array([_idle(judges[0].shots.scene, prior, shot.acted) for shot in shots])
    idle = np.where(pooled, idle.all(axis=0), idle)[:, which] & (judges[0].carried is None)
    fresh = rng.standard_normal(idle.shape)
    for judge, own, new in zip(judges, idle, np.where(pooled, fresh[0], fresh), strict=True):
        yield np.where(own, prior.at(new), judge.settings(scores)[0][which])


def _idle(scene: Scene, prior: Prior, acted: Array) -> Array:
    """`[walker, component]`: unknowns of unused contacts, and masses that met only fixed things."""
    idle, bodies = np.zeros((len(acted), len(scene.known)), bool), len(scene.bodies)
    weighed = np.zeros((len(acted), bodies), bool)
    for contact, used in zip(scene.contacts, acted.T, strict=True):
        for columns in contact.columns.values():
            idle[:, columns] = ~used[:, None]
        if max(contact.ends) < bodies:
            weighed[:, contact.ends] |= used[:, None]
    for p in scene.placements:
        if not (p.part._touches or isinstance(p.part, Body)):
            weighed[:, [end for end in p.ends if end < bodies]] = True
    idle[:, scene.of_bodies("mass")] = ~weighed
    return ~(~idle @ (prior.source[:, None] == np.arange(len(prior))))


def _mixing(crowd: Population, count: int) -> tuple[float, float]:
    """R-hat between the last sweeps, and the effective number of distinct walkers in them."""
    _, copies = np.unique(crowd.scores, axis=0, return_counts=True)
    r_hat, _ = mixing(crowd.scores.reshape(3, -1, crowd.scores.shape[1]))
    return float(r_hat.max()), float(min(copies.sum() ** 2 / np.square(copies).sum(), count))


def _notes(crowd: Population, judges: Sequence[_Judge]) -> Iterator[str]:
    if crowd.power < 1:
        yield (
            f"Sampling stopped with the data at {crowd.power:.0%} of their weight, so the "
            "posterior is wider than they allow. Narrow the widest priors to sharpen it."
        )
    if any(
        judge.shots.scene.rigid and "orientation" not in judge.shots.run.fields for judge in judges
    ):
        yield "No orientation was measured, so it rests on its prior and on the positions alone."
