"""The prior of a state that no earlier one leads to, and guesses from the frames after it."""

from functools import cached_property
from math import sqrt

import numpy as np

from scmdyn._arrays import Array
from scmdyn.engines.equations.code import check_finite
from scmdyn.graph.first_values import FirstValues
from scmdyn.graph.geometry import Geometry
from scmdyn.graph.prior import Prior
from scmdyn.graph.rotations import unwound
from scmdyn.model.rest_prior import creeping_speeds
from scmdyn.model.run import Run
from scmdyn.model.skids import Skids

LINE = 4  # frames in a line through the data
_BREADTH = 2.0  # the prior's sd, in typical sizes
_TRIED = 16  # draws
_FARTHEST = 6.5  # prior sd. A table of quantiles is flat soon after.


class InitialState:
    """Maps standard normal `scores[draw, :]` to states that respect rods and contacts.

    It is that of all bodies at a run's first frame, and the prior is centred on rest where each is
    first seen. Or it is that of some `bodies` at a later `frame`, after an outside cause, and is
    centred on the way that they go on. `guess` and `doubt` are the mean and sd of the scores that
    a line through the next frames gives, and `bodies` says whose each score is. The last
    scores are those of the variables, which have the priors that the graph declares.
    """

    def __init__(self, run: Run, frame: int = 0, bodies: Array | None = None) -> None:
        scene, self._run, self._time = run.scene, run, run.time[frame]
        own = np.arange(len(scene.bodies)) < len(scene.tangible) if bodies is None else bodies
        self.variables = FirstValues(scene) if scene.variables else None
        self._scene = scene.without(bodies=np.flatnonzero(~(own & run.present[frame])).tolist())
        self._geometry = Geometry(self._scene)
        line, errors = state_on_line(run, frame)
        self._centre = line.copy()
        span = LINE * run.frame_time
        self._skids = Skids(run, line[:, scene.velocity], span) if scene.rolls else None
        if bodies is None:
            self._centre[:, scene.freedoms :] = 0.0
        elif scene.rolls:
            self._centre += self._rolling(line[:, scene.velocity])
        directions = self._directions(line, errors, own, creeping_speeds(run, frame))
        self.bodies = np.abs(directions).sum(axis=-1).argmax(axis=-1)
        self._basis = directions.reshape(len(directions), line.size)
        weighted = self._basis / errors.ravel()
        precision = np.eye(len(directions)) + weighted @ weighted.T
        self.guess = np.linalg.solve(precision, weighted @ ((line - self._centre) / errors).ravel())
        self.doubt = precision.diagonal() ** -0.5
        if self.variables is not None:
            guess, doubt = _first_values(run, self.variables)
            self.bodies = np.append(self.bodies, self.variables.rows).astype(np.intp)
            self.guess, self.doubt = np.append(self.guess, guess), np.append(self.doubt, doubt)

    def __len__(self) -> int:
        return len(self.guess)

    @property
    def of_variables(self) -> slice:
        """Among the scores."""
        return slice(len(self._basis), None)

    def state(self, values: Array, scores: Array) -> Array:
        change = scores[:, : len(self._basis)] @ self._basis
        state = self._centre + change.reshape(-1, *self._centre.shape)
        state = self.decoded(values, state)
        state = self.settle(values, state) if len(self._basis) else state
        if self.variables is not None:
            self.variables.fill(state, scores[:, self.of_variables])
        return state

    def scores_of(self, values: Array, state: Array) -> Array:
        change = self.coded(values, state) - self._centre
        scores = np.nan_to_num(change).reshape(len(state), -1) @ self._inverse
        if self.variables is None:
            return scores
        return np.hstack([scores, self.variables.scores_in(np.nan_to_num(state))])

    def coded(self, values: Array, state: Array) -> Array:
        """In the coordinates of `skids`, in which the motion after it is nearly linear.

        A run's first state goes so from its start to its first transition. Otherwise the guided
        rollout would steer against errors that are only those of its linear model.
        """
        return state if self._skids is None else self._skids.coordinates(values, state)

    def decoded(self, values: Array, coded: Array) -> Array:
        return coded if self._skids is None else self._skids.state(values, coded)

    def settle(self, values: Array, state: Array) -> Array:
        """The nearest state in which rods hold and nothing overlaps."""
        scene = self._scene
        moved = (state - self._centre)[..., scene.position].reshape(len(state), -1)
        closed = 2 * sqrt(scene.axes) * np.abs(moved).max(initial=0.0)  # the most, of any gap
        if self._geometry.rods or not closed < self._run.radius or not self._known_shapes:
            return self._geometry.settle(values, state, self._time)
        # A gap is convex in the positions, so it is open wherever its tangent is.
        nearby, gaps, slopes = self._tangents
        rows = (gaps + moved @ slopes < 0).any(axis=1)
        if rows.any():
            state = state.copy()
            state[rows] = nearby.settle(values[rows], state[rows], self._time)
        return state

    @cached_property
    def _known_shapes(self) -> bool:
        """Whether gaps are convex in the positions, and follow from no unknown size or turn."""
        scene = self._scene
        shaping = [
            scene.of_bodies("radius")[: len(scene.tangible)],
            *(c for p in scene.fixtures for c in p.roles.values()),
        ]
        unknown = scene.uncertain[np.concatenate(shaping)].any()
        return not (scene.cornered or scene.splines or unknown)

    @cached_property
    def _tangents(self) -> tuple[Geometry, Array, Array]:
        """The contacts that are near at the centre, their gaps there, and `[position, contact]`."""
        scene, run = self._scene, self._run
        centre = run.typical_values[None], self._centre[None, :, scene.position]
        (gaps,), (normals,) = self._geometry.gaps(*centre, time=self._time)
        near = gaps < 2 * run.radius
        nearby = Geometry(scene, np.array(self._geometry.indices, np.intp)[near])
        slopes = np.zeros((len(scene.nodes), scene.axes, near.sum()))
        for index, (contact, normal) in enumerate(zip(nearby.contacts, normals[near], strict=True)):
            slopes[contact.ends, :, index] = normal, -normal
        return nearby, gaps[near], np.concatenate(slopes[: len(scene.bodies)])

    @cached_property
    def _inverse(self) -> Array:
        sizes = np.resize(self._run.state_sizes, self._basis.shape[1])
        scaled = self._basis / sizes
        return np.linalg.solve(scaled @ scaled.T, scaled / sizes).T

    def _directions(self, line: Array, errors: Array, own: Array, creeping: Array) -> Array:
        """`[score, body, :]`: the change of state that one unit of each score makes."""
        run, scene = self._run, self._scene
        held = self._geometry.settle(run.typical_values[None], self._centre[None], self._time)
        free = self._geometry.free_directions(run.typical_values, held[0, :, scene.position])
        free = _by_unit(np.moveaxis(free, -1, 0), scene.units, own)
        speed = np.abs(line[:, scene.velocity]).max(initial=_BREADTH * run.speed)
        still = np.isfinite(creeping)
        speeds = np.where(still, creeping, speed)[np.abs(free).sum(axis=-1).argmax(axis=-1)]
        moving = free[speeds > 0] * speeds[speeds > 0, None, None]

        tracked = np.isfinite(run.seen[..., scene.angle]).any(axis=0)
        placed = tracked | scene.boxes[:, None] & scene.free_spins
        turns = tracked | np.isfinite(run.seen[..., scene.angular_velocity]).any(axis=0)
        spins = scene.free_spins & (~still[:, None] | turns)  # it may turn on the spot
        # A spin that is not measured is taken to be about as fast as rolling, at most.
        spin = run.spin * (_BREADTH if tracked.any() else 1.0)
        spin_sds = np.full(spins.shape, np.abs(line[:, scene.angular_velocity]).max(initial=spin))

        velocities = self._placed(moving, scene.velocity)
        if self._skids is not None:
            # The roll follows the velocity, and slips by about the ball's own speed. A large slip
            # ends within a frame or two, so a broad prior would blur a slow ball's first velocity.
            own_speeds = np.linalg.norm(line[:, scene.velocity], axis=1)
            doubts = np.minimum(errors[:, scene.velocity].max(axis=1), speed)
            slips = self._skids.coded(np.maximum(own_speeds, doubts))
            spin_sds[:, : scene.axes] = slips[:, None] / run.radius
            velocities += self._rolling(moving)
        return np.concatenate(
            [
                self._placed(free * (_BREADTH * run.extent), scene.position),
                # An angle that is not measured starts at zero, unless it is a box's.
                self._placed(np.pi * _each(placed & own[:, None]), scene.angle),
                velocities,
                self._placed(spin_sds * _each(spins & own[:, None]), scene.angular_velocity),
            ]
        )

    def _placed(self, directions: Array, field: slice) -> Array:
        states = np.zeros((len(directions), *self._centre.shape))
        states[..., field] = directions
        return states

    def _rolling(self, velocity: Array) -> Array:
        """The states that hold just the roll with which balls move at `velocity[..., body, :]`."""
        scene, states = self._scene, np.zeros((*velocity.shape[:-1], self._centre.shape[-1]))
        rates = scene.rolling / scene.radii(self._run.typical_values)
        states[..., scene.angular_velocity][..., : scene.axes] = velocity * rates[:, None]
        return states


def check_equations(run: Run) -> None:
    """Refuse a function that is NaN at the run's start, whatever the priors draw."""
    rng, initial = np.random.default_rng(0), InitialState(run)
    values = Prior(run.scene).sample(_TRIED, rng)
    scores = initial.guess + initial.doubt * rng.standard_normal((_TRIED, len(initial)))
    check_finite(run.scene, values, initial.state(values, scores), run.time[0])


def _first_values(run: Run, prior: FirstValues) -> tuple[Array, Array]:
    """The mean and sd of the variables' scores, given the first frame alone."""
    scene, seen = run.scene, run.seen[0]
    noise = np.zeros(seen.shape)
    for channel in run.channels:
        size = seen[channel.rows, channel.entries] if channel.relative else 1.0
        noise[channel.rows, channel.entries] = run.noise_guess(channel.name) * size
    low, middle, high = prior.scores_in(np.nan_to_num([seen - noise, seen, seen + noise]))
    variance = np.square((high - low) / 2)
    kept = np.isfinite(seen[prior.rows, scene.value]) / (1 + variance)
    return np.clip(kept * middle, -_FARTHEST, _FARTHEST), np.sqrt(1 - kept)


def _each(marked: Array) -> Array:
    """One array like `marked` for each of its true entries, with a one there."""
    return np.eye(marked.size)[marked.ravel()].reshape(int(marked.sum()), *marked.shape)


def _by_unit(motions: Array, units: Array, own: Array) -> Array:
    """Orthonormal `motions[motion, body, axis]`, so that each moves one unit of `own` bodies."""
    found = [motions[:0]]
    for unit in np.unique(units[own]):
        members = (units == unit) & own
        part = motions[:, members].reshape(len(motions), -1)
        strengths, directions = np.linalg.eigh(part.T @ part)
        found.append(np.zeros((int(np.sum(strengths > 0.5)), *motions.shape[1:])))
        kept = directions.T[strengths > 0.5]
        found[-1][:, members] = kept.reshape(len(kept), members.sum(), motions.shape[-1])
    return np.concatenate(found)


def state_on_line(run: Run, frame: int) -> tuple[Array, Array]:
    """Each body's state at `frame`, or on entering, from a line through the next few frames.

    Also gives the standard errors.
    """
    scene, time = run.scene, run.taken(run.time)
    state, errors = np.zeros(run.seen.shape[1:]), np.full(run.seen.shape[1:], np.inf)
    visit = run.visits == np.minimum(run.visits[frame] + ~run.present[frame], run.visits[-1])
    for body, freedom in np.ndindex(len(scene.bodies), scene.freedoms):
        frames = np.flatnonzero(np.isfinite(run.seen[:, body, freedom]) & visit[:, body])
        frames = frames[max(min(np.searchsorted(frames, frame), len(frames) - LINE), 0) :][:LINE]
        if not len(frames):
            continue
        track, name = run.seen[frames, body, freedom], "position"
        if freedom >= scene.axes and scene.rigid:
            track = unwound(run.seen[frames, body, scene.angle])[:, freedom - scene.axes]
            name = "orientation"
        elif freedom >= scene.axes:
            track, name = np.unwrap(track), "angle"
        since = time[frames] - time[max(frame, int(visit[:, body].argmax()))]
        weights = _line_weights(since)
        entries = [freedom, freedom + scene.freedoms][: len(weights)]
        state[body, entries] = weights @ (track - track[0])
        state[body, freedom] += track[0]
        errors[body, entries] = run.noise_guess(name) * np.sqrt(np.square(weights).sum(axis=1))
    return state, errors


def _line_weights(since: Array) -> Array:
    """The least-squares weights of the value at zero and, given two points, of the slope."""
    if len(since) == 1:
        return np.ones((1, 1))
    centred = since - since.mean()
    slope = centred / (centred @ centred)
    return np.array([1 / len(since) - since.mean() * slope, slope])
