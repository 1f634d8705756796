"""Carries draws through a run's time and beyond it, beside their factual twins.

This is the twin network of Balke and Pearl (1994). A body reuses the abducted noise while it is on
its twin's path, and the further it has strayed, the more its disturbances are fresh ones.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from scmdyn._arguments import check_room
from scmdyn._arrays import Array
from scmdyn._compiling import cached
from scmdyn.counterfactual import solids
from scmdyn.counterfactual.setting import Act, Setting
from scmdyn.counterfactual.triggers import Triggers
from scmdyn.engines.interface import IMPACT, Disturbance, Motion
from scmdyn.graph.scene import Scene
from scmdyn.graph.sinking import sunk_in, vanished
from scmdyn.model.draws import Draws
from scmdyn.model.dynamics import Dynamics, persistence
from scmdyn.model.initial_state import state_on_line
from scmdyn.model.run import Run
from scmdyn.model.solids import SolidDynamics, Traced

_NUMBERS_IN_A_FRAME = 500  # about, for all draws, so that an absurd time is refused
_ROUNDING = 1e-11  # of a typical size
_VISIBLE = 0.3  # sd of the noise


class Rollout(NamedTuple):
    """`states[draw, time, body, :]`, NaN where a body is not in the scene, and the impacts.

    `strayed[draw, body]` marks a body that was off its factual path when an outside cause acted.
    `inputs` are the values of each `Input`, over `[draw or 1, time]`. `starts[draw, intervention]`
    are the times at which they began, if some waited for a condition.
    """

    states: Array
    impacts: Array
    strayed: Array
    inputs: Mapping[Hashable, Array] = {}
    starts: Array | None = None


def twin_rollout(
    draws: Draws,
    time: Array,
    rng: np.random.Generator,
    *,
    setting: Setting | None = None,
    acts: Sequence[Act] = (),
    record: bool = False,
    vanish: bool = True,
    triggers: Triggers | None = None,
) -> Rollout:
    """The states at `time`, from `setting` at the run's first frame, or from the factual one.

    Motion is always integrated through the run's own frames, so that a draw retraces its factual
    path exactly until it is made to differ. A ball that sinks is NaN, or without `vanish` stays
    where it fell in. With `triggers`, each draw has the scene and the values that those give it.
    """
    run, dynamics = draws.run, draws.dynamics
    twin, noise = _Twin(draws), _Noise(draws, rng)
    changed, setting = setting is not None, setting or twin.setting
    grid, knots = _timeline(run, max([time[-1], *(act.time for act in acts)]))
    time, stops = _snapped(run, grid, time), _stops(run, grid, acts)
    # A branch between two frames could not set off a trigger, so the path halts there instead.
    halts = np.append(stops, np.setdiff1d(time, grid)) if triggers else stops

    def moved(dynamics: Dynamics, setting: Setting, *arguments: Any) -> Motion:
        if triggers is None:
            return _advance(dynamics, setting, *arguments)
        return triggers.advance(dynamics, setting.state, *arguments)

    states, impacts = np.empty((len(draws), len(time), *run.seen.shape[1:])), [np.zeros(0, IMPACT)]
    strayed = np.zeros(setting.state.shape[:2], bool)
    for stretch, (first, last) in enumerate(pairwise(knots)):
        frames, frame = grid[first : last + 1], min(first, len(run.time) - 1)
        kept = _closeness(dynamics, setting.state, twin.setting.state)
        dynamics = noise.dynamics(kept)
        own, forcing = noise.next(stretch, frames[-1] - frames[0], kept if changed else None)
        follows = kept > noise.thresholds
        for pushed in run.mask("unexplained")[stretch : stretch + 1]:
            strayed |= pushed & ~follows
        within = halts[(frames[0] < halts) & (halts < frames[-1])]
        cuts = np.unique([frames[0], *within, frames[-1]])
        for start, end in pairwise(cuts):
            setting = _acted(setting, acts, stops == start, frame)
            piece = np.union1d(frames[(start < frames) & (frames < end)], [start, end])
            twins = None
            if own is None:
                motion = moved(dynamics, setting, frame, piece, forcing, record)
            else:
                follows[:, sorted(setting.scene.removed)] = False
                needed = follows.any(axis=1)
                motion, happened = twin.advance(stretch, piece, own, record and not changed, needed)
                if changed:
                    forcing = forcing._replace(seen=motion.hits > 0)
                    foretold = motion
                    motion = moved(dynamics, setting, frame, piece, forcing, record)
                    ends = motion.states[:, -1], foretold.states[:, -1]
                    follows &= _closeness(dynamics, *ends) > noise.thresholds
                    follows[:, sorted(setting.scene.held)] = False
                    paths = motion.states, foretold.states, happened, follows
                    if isinstance(motion, Traced) and isinstance(foretold, Traced):
                        unreached = twin.unreached(setting, piece, motion, foretold)
                        twins = partial(twin.beside, frame, own, happened, unreached)
                        happened = solids.with_surprise(run.scene, *paths, unreached)
                    else:
                        happened = _with_surprise(_ROUNDING * run.entry_sizes, *paths)
                motion = _with_sinkings(setting, motion, happened, end)
            readings = _readings(dynamics, setting, frame, piece, motion, forcing, time, twins)
            for slots, found in readings:
                states[:, slots] = _left(setting, found) if vanish else found
            impacts.append(motion.impacts[motion.impacts["time"] <= time[-1]])
            final = _left(setting, motion.states[:, -1:]) if vanish else motion.states[:, -1:]
            setting = setting._replace(state=final[:, 0])
        if run.returning[stretch : stretch + 1].any():
            strayed |= run.returning[stretch] & ~follows
            setting = setting._replace(state=_put_back(draws, stretch, setting.state))
    setting = _acted(setting, acts, stops == grid[knots[-1]], min(knots[-1], len(run.time) - 1))
    states[:, time == grid[knots[-1]]] = _masked(setting.scene, setting.state[:, None])
    states[:, ~run.modelled[np.searchsorted(run.time, time, "right") - 1]] = np.nan
    strayed[:, sorted(setting.scene.removed)] = False
    return Rollout(states, np.concatenate(impacts), strayed)


class _Noise:
    """Each stretch's process noise: the abducted one, and the one that a changed draw meets.

    It takes the same random numbers whatever is changed, so that two forecasts are paired.
    """

    def __init__(self, draws: Draws, rng: np.random.Generator) -> None:
        self._draws, self._rng = draws, rng
        self._sds = draws.dynamics.process_sds(draws.scales)[:, [0, 1, 1]]
        self._drift: Array | None = None  # that which a body off its path met last
        self._met: Array | None = None  # that which each body met last
        #: How close to its twin a body must be, in each draw, to meet the same outside causes.
        self.thresholds = ndtr(rng.standard_normal((len(draws), 1)))
        if isinstance(draws.dynamics, SolidDynamics):
            self._imbalance = solids.imbalance(draws, draws.dynamics, rng)

    def dynamics(self, kept: Array) -> Dynamics:
        """The equations, in which solids are off balance as far as they have strayed."""
        dynamics = self._draws.dynamics
        if not isinstance(dynamics, SolidDynamics):
            return dynamics
        return dynamics.flawed(off_centre=self._imbalance * np.sqrt(1 - kept**2)[..., None])

    def next(
        self, stretch: int, span: float, kept: Array | None
    ) -> tuple[Disturbance | None, Disturbance]:
        """`kept[draw, body]` is the share of the abducted noise that is reused, or None for all."""
        draws, dynamics = self._draws, self._draws.dynamics
        shape = (len(draws), 3, *dynamics.shape[1:])
        fresh = self._sds * self._rng.standard_normal(shape)
        abducted = draws.disturbance is not None and stretch < draws.disturbance.shape[1]
        earlier = self._drift if abducted else self._met
        if earlier is not None and (share := persistence(span, draws.drift_time)):
            fresh[:, 0] = share * earlier + np.sqrt(1 - share**2) * fresh[:, 0]
        self._drift = self._met = fresh[:, 0]
        if draws.tracked and stretch < len(draws.run.knots) - 1:
            # The twins meet these too, and their states make up for them.
            forcing = dynamics.forcing(fresh, span, draws.drift_time, fresh[:, 1])
            return forcing, forcing
        if draws.disturbance is None or not abducted:
            return None, dynamics.forcing(fresh, span, draws.drift_time)
        met = draws.disturbance[:, stretch]
        own = dynamics.forcing(met, span, draws.drift_time)
        if kept is not None:
            reused = kept[:, None, :, None]
            met = reused * met + np.sqrt(1 - reused**2) * fresh[:, :2]
        self._met = met[:, 0]
        return own, dynamics.forcing(met, span, draws.drift_time, fresh[:, 2])


class _Twin:
    """The factual draws. They follow the equations, but for two things.

    A body on which an outside cause acts follows its track. And each stretch ends in the abducted
    state, which holds the delays of its impacts, and keeps rounding from growing in a chaotic run.
    Draws that are `tracked` have such a state at every frame.
    """

    def __init__(self, draws: Draws) -> None:
        self._draws, self._run = draws, draws.run
        self.setting = Setting(draws.run.scene, draws.values, draws.state)

    def advance(
        self, stretch: int, time: Array, forcing: Disturbance, record: bool, needed: Array
    ) -> tuple[Motion, Array]:
        """What the equations alone foretell through `time`, and what happened.

        The first may be NaN for a draw in which it is not `needed`.
        """
        if self._draws.tracked:
            return self._along_track(self._run.knots[stretch], time, forcing, record, needed)
        draws, run, setting, outside = (
            self._draws,
            self._run,
            self.setting,
            self._run.outside[stretch],
        )
        first, last = run.knots[stretch : stretch + 2]
        foretold = _advance(draws.dynamics, setting, first, time, forcing, record)
        happened = foretold.states.copy()
        if outside.any():
            masked = setting._replace(scene=draws.dynamics.cast(setting.scene, first, outside))
            happened = _advance(draws.dynamics, masked, first, time, forcing, False).states
            happened[:, 1:, outside] = self._on_track(stretch, time[1:])[:, :, outside]
        if time[-1] == run.time[last] and stretch + 1 < draws.states.shape[1]:
            _end_at(run, happened, draws.states[:, stretch + 1])
        self.setting = setting._replace(state=happened[:, -1])
        return foretold, happened

    def unreached(self, setting: Setting, time: Array, motion: Traced, foretold: Traced) -> Array:
        """`[draw, time, body]`: whether no intervention can have come to a solid yet."""
        differs = setting.values != self.setting.values
        astray = (setting.state != foretold.states[:, 0]).any(axis=-1)
        touched = np.minimum(motion.touched, foretold.touched)
        reached = solids.reach_times(setting.scene, self.setting.scene, differs, astray, touched)
        return time[:, None] <= reached[:, None]

    def beside(
        self,
        frame: int,
        forcing: Disturbance,
        happened: Array,
        unreached: Array,
        index: int,
        time: Array,
        states: Array,
    ) -> None:
        """Between the frame `index` of a piece and the next, give unreached solids their twins'."""
        setting = self.setting._replace(state=happened[:, index])
        own = _advance(self._draws.dynamics, setting, frame, time, forcing, False).states
        np.copyto(states, own, where=unreached[:, index + 1, None, :, None])

    def _along_track(
        self, frame: int, time: Array, forcing: Disturbance, record: bool, needed: Array
    ) -> tuple[Motion, Array]:
        """Between two frames, the equations lead on from the first."""
        dynamics, setting = self._draws.dynamics, self.setting
        wanted = setting._replace(state=np.where(needed[:, None, None], setting.state, np.nan))
        foretold = _advance(dynamics, wanted, frame, time, forcing, record)
        before = np.searchsorted(self._run.time, time, "right") - 1
        happened = self._draws.states[:, before]
        happened[:, 0] = setting.state
        if self._run.time[before[-1]] != time[-1]:
            last = setting._replace(state=happened[:, -2])
            happened[:, -2:] = _advance(dynamics, last, frame, time[-2:], forcing, False).states
        self.setting = setting._replace(state=happened[:, -1])
        return foretold, happened

    def _on_track(self, stretch: int, time: Array) -> Array:
        """What was seen, moved so that it meets each draw's states at the stretch's two ends."""
        run, scene = self._run, self._run.scene
        frames = np.arange(run.knots[stretch], run.knots[stretch + 1] + 1)
        track = np.zeros(run.seen[frames].shape)
        track[..., scene.position] = run.bridged[frames][..., scene.position]
        track[..., scene.velocity] = np.gradient(
            track[..., scene.position], run.time[frames], axis=0
        )
        place = np.interp(time, run.time[frames], np.arange(len(frames)))
        before, share = np.minimum(place.astype(int), len(frames) - 2), place[:, None, None]
        within = share - before[:, None, None]
        seen = (1 - within) * track[before] + within * track[before + 1]
        offsets = self._draws.states[:, stretch : stretch + 2] - track[[0, -1]]
        share = share / (len(frames) - 1)
        return seen + (1 - share) * offsets[:, :1] + share * offsets[:, 1:]


def _put_back(draws: Draws, stretch: int, state: Array) -> Array:
    """A body that comes back after that stretch does so as it did, wherever it left."""
    run, frame = draws.run, draws.run.knots[stretch + 1]
    if draws.states.shape[1] > 1:
        factual = draws.states[:, frame if draws.tracked else stretch + 1]
    else:
        factual = state_on_line(run, frame)[0]
    return np.where(run.returning[stretch, :, None] & ~np.isnan(state), factual, state)


def _end_at(run: Run, states: Array, end: Array) -> None:
    """Make `states` end there. A displacement that would show comes with the change of velocity."""
    position, velocity = run.scene.position, run.scene.velocity
    lacking = end[..., position] - states[:, -1, :, position]
    shows = (
        np.einsum("dba,dba->db", lacking, lacking) > (_VISIBLE * run.noise_guess("position")) ** 2
    )
    draws, bodies = np.nonzero(shows)
    own = states[draws, :, bodies, velocity]
    jolts = np.linalg.norm(own - own[:, :1], axis=-1, keepdims=True)
    shares = np.minimum(jolts / (jolts[:, -1:] + 1e-300), 1.0)
    states[draws, :, bodies, position] += shares * lacking[shows][:, None]
    states[:, -1] = end


def _with_sinkings(setting: Setting, motion: Motion, states: Array, time: float) -> Motion:
    """`motion` with other `states`. A ball is listed as sunk if those sink it, and only then."""
    scene, impacts = setting.scene, motion.impacts
    for index, contact in enumerate(scene.contacts if scene.sinks else ()):
        if contact.ends[1] in scene.sinks and scene.acts(contact):
            first, last = sunk_in(scene, contact, setting.values, states[:, [0, -1]]).T
            impacts = impacts[(impacts["contact"] != index) | last[impacts["draw"]]]
            unlisted = np.flatnonzero(last & ~first & (motion.hits[:, index] == 0))
            rows = np.array([(draw, time, index, 0.0) for draw in unlisted], IMPACT)
            impacts = np.append(impacts, rows)
    return Motion(states, motion.hits, impacts)


@cached(nogil=True)
def _with_surprise(
    rounding: Array, states: Array, foretold: Array, happened: Array, follows: Array
) -> Array:
    """Give the bodies that follow their twins what the equations did not foretell for those.

    The others too keep their twins' path, in frames that differ by no more than `rounding[body,
    :]`. The result takes the place of `foretold`.
    """
    draws, frames, bodies, size = states.shape
    for draw in range(draws):
        for body in range(bodies):
            free = not follows[draw, body] or np.isnan(happened[draw, -1, body, 0])
            for frame in range(frames):
                reached = False
                for entry in range(size):
                    # In this order, a body that nothing reached gets the factual state exactly.
                    apart = states[draw, frame, body, entry] - foretold[draw, frame, body, entry]
                    foretold[draw, frame, body, entry] = happened[draw, frame, body, entry] + apart
                    reached |= not abs(apart) <= rounding[body, entry]
                for entry in range(size if free and reached else 0):
                    foretold[draw, frame, body, entry] = states[draw, frame, body, entry]
    return foretold


@np.errstate(all="ignore")  # a draw that flew off keeps nothing
def _closeness(dynamics: Dynamics, state: Array, factual: Array) -> Array:
    """`[draw, body]`. What the model misses depends on where a body is and how it moves. It is
    taken to change over a diameter, and over half the typical speed or a variable's spread.
    """
    run = dynamics.run
    scene, weights = run.scene, np.zeros(state.shape[-1])
    weights[scene.position], weights[scene.velocity] = (2 * run.radius) ** -2, (run.speed / 2) ** -2
    if isinstance(dynamics, SolidDynamics):
        apart = solids.squared_distance(dynamics, state, factual)
    else:
        apart = np.square(state - factual) @ weights
    if scene.variables:
        own, twin = (each[:, scene.variable_rows, scene.value] for each in (state, factual))
        relative = scene.relative[scene.variable_rows]
        change = np.where(relative, np.log(np.abs(own / twin)), own - twin)
        apart[:, scene.variable_rows] = np.square(change / (run.magnitudes.spread / 2))
    return np.exp(-np.where(np.isnan(apart), 0.0, apart) / 2)


def _timeline(run: Run, end: float) -> tuple[Array, Array]:
    """The run's frames, continued at its usual rate, and the knots up to the first past `end`."""
    stride, end = run.stride, end - run.time_tolerance
    more = max(np.ceil((end - run.time[-1]) / (stride * run.frame_time)), 0)
    check_room(
        int(more) * stride * _NUMBERS_IN_A_FRAME, "Ask for times nearer to those of the data."
    )
    later = np.arange(1, int(more) * stride + 1)
    grid = np.append(run.time, run.time[-1] + later * run.frame_time)
    knots = np.append(run.knots, run.knots[-1] + later[stride - 1 :: stride])
    return grid, knots[: np.searchsorted(grid[knots], end) + 1]


def _snapped(run: Run, grid: Array, time: Array) -> Array:
    """`time`, with what differs from a frame by rounding alone put on that frame."""
    nearest = grid[np.minimum(np.searchsorted(grid, time - run.time_tolerance), len(grid) - 1)]
    return np.where(np.abs(nearest - time) <= 2 * run.time_tolerance, nearest, time)


def _stops(run: Run, grid: Array, acts: Sequence[Act]) -> Array:
    stops = _snapped(run, grid, np.array([act.time for act in acts]))
    return grid[np.searchsorted(grid, stops)] if run.scene.timing == "step" else stops


def _acted(setting: Setting, acts: Sequence[Act], due: Array, frame: int) -> Setting:
    for index in np.flatnonzero(due).tolist():
        setting = acts[index].change(setting, frame)
    return setting


def _advance(
    dynamics: Dynamics,
    setting: Setting,
    frame: int,
    time: Array,
    forcing: Disturbance,
    record: bool,
) -> Motion:
    scene = dynamics.cast(setting.scene, frame)
    return dynamics.advance(scene, setting.values, setting.state, time, forcing, record=record)


def _readings(
    dynamics: Dynamics,
    setting: Setting,
    frame: int,
    piece: Array,
    motion: Motion,
    forcing: Disturbance,
    time: Array,
    twins: Callable[[int, Array, Array], None] | None,
) -> Iterator[tuple[Array | slice, Array]]:
    """The wanted times within `piece`, short of its end, with their states.

    `twins` may put the factual states into a branch between two frames.
    """
    slots = np.flatnonzero((piece[0] <= time) & (time < piece[-1]))
    if np.array_equal(time[slots], piece[:-1]):  # slices spare two copies
        yield slice(slots[0], slots[-1] + 1), _masked(setting.scene, motion.states[:, :-1])
        return
    before = np.searchsorted(piece, time[slots], "right") - 1
    between = piece[before] != time[slots]
    yield slots[~between], _masked(setting.scene, motion.states[:, before[~between]])
    for index in np.unique(before[between]):  # a side branch, which leaves the path as it is
        own, start = slots[between & (before == index)], motion.states[:, index]
        times = np.append(piece[index], time[own])
        branch = _advance(dynamics, setting._replace(state=start), frame, times, forcing, False)
        if twins is not None:
            twins(index, times, branch.states)
        yield own, _masked(setting.scene, branch.states[:, 1:])


def _left(setting: Setting, states: Array) -> Array:
    return vanished(setting.scene, setting.values, states)


def _masked(scene: Scene, states: Array) -> Array:
    if not scene.removed:
        return states
    removed = np.isin(np.arange(len(scene.bodies)), list(scene.removed))
    return np.where(removed[:, None], np.nan, states)
