"""A run's first state: its broad prior, and guesses from the first frames."""

import numpy as np
from scipy.linalg import block_diag, orth

from scmdyn._arrays import Array
from scmdyn.graph.geometry import Geometry
from scmdyn.graph.rotations import unwound
from scmdyn.model.rest_prior import at_rest
from scmdyn.model.run import Run

LINE = 4  # frames in a line through the data
_BREADTH = 2.0  # the prior's sd, in typical sizes


class Opening:
    """Maps standard normal `scores[draw, :]` to first states that respect rods and contacts.

    The prior is centred on rest, where each body is first seen. `guess` and `doubt` are the mean
    and sd of the scores that a line through the first frames gives.
    """

    def __init__(self, run: Run) -> None:
        scene, values = run.scene, run.typical_values[None]
        absent = np.flatnonzero(~run.present[0]).tolist()
        self._geometry = Geometry(scene.without(bodies=absent))
        self._time = run.time[0]
        line, errors = state_on_line(run, 0)
        self._centre = np.where(np.arange(2 * scene.freedoms) < scene.freedoms, line, 0.0)
        held = self.settle(values, self._centre[None])[0]
        free = self._geometry.free_directions(values[0], held[:, scene.position])
        linear = free.reshape(-1, free.shape[-1])
        still = at_rest(run)[:, None]
        moving = orth(linear * ~still.repeat(scene.axes, axis=0)) if still.any() else linear
        turns = np.isfinite(run.seen[..., scene.angle]) | np.isfinite(
            run.seen[..., scene.angular_velocity]
        )
        spins = scene.free_spins & (~still | turns.any(axis=0))  # it may turn on the spot
        turning = np.eye(spins.size)[:, spins.ravel()]
        tracked = np.isfinite(run.seen[..., scene.angle]).any(axis=0).ravel()
        # A spin that is not measured is taken to be about as fast as rolling, at most.
        spin = run.spin * (_BREADTH if tracked.any() else 1.0)
        if scene.rolls:
            spin = np.abs(line[:, scene.velocity] / run.radius).max(initial=spin)
        basis = block_diag(
            linear * (_BREADTH * run.extent),
            np.eye(len(tracked))[:, tracked] * np.pi,  # an angle that is not measured starts at 0
            moving * np.abs(line[:, scene.velocity]).max(initial=_BREADTH * run.speed),
            turning * np.abs(line[:, scene.angular_velocity]).max(initial=spin),
        )
        entries = np.arange(line.size).reshape(line.shape)
        fields = (scene.position, scene.angle, scene.velocity, scene.angular_velocity)
        order = np.concatenate([entries[:, field].ravel() for field in fields])
        self._basis = basis[np.argsort(order)].T
        self.guess = self.scores_of(line[None])[0]
        self.doubt = 1 / np.sqrt(1 + np.square(self._basis / errors.ravel()).sum(axis=1))

    def __len__(self) -> int:
        return len(self._basis)

    def state(self, values: Array, scores: Array) -> Array:
        state = self._centre + (scores @ self._basis).reshape(-1, *self._centre.shape)
        return self.settle(values, state)

    def settle(self, values: Array, state: Array) -> Array:
        return self._geometry.settle(values, state, self._time)

    def scores_of(self, state: Array) -> Array:
        offsets = (state - self._centre).reshape(len(state), -1)
        return offsets @ self._basis.T / np.square(self._basis).sum(axis=1)


def state_on_line(run: Run, frame: int) -> tuple[Array, Array]:
    """Each body's state at `frame`, or on entering, from a line through the next few frames.

    Also gives the standard errors.
    """
    scene = run.scene
    state, errors = np.zeros(run.seen.shape[1:]), np.full(run.seen.shape[1:], np.inf)
    for body, freedom in np.ndindex(len(scene.bodies), scene.freedoms):
        frames = np.flatnonzero(np.isfinite(run.seen[:, body, freedom]))
        frames = frames[max(min(np.searchsorted(frames, frame), len(frames) - LINE), 0) :][:LINE]
        if not len(frames):
            continue
        track, name = run.seen[frames, body, freedom], "position"
        if freedom >= scene.axes and scene.rigid:
            track, name = (
                unwound(run.seen[frames, body, scene.angle])[:, freedom - 3],
                "orientation",
            )
        elif freedom >= scene.axes:
            track, name = np.unwrap(track), "angle"
        since = run.time[frames] - run.time[max(frame, int(run.present[:, body].argmax()))]
        terms = min(len(frames), 2)
        weights = np.linalg.pinv(np.vander(since / run.duration, terms, increasing=True))
        weights[1:] /= run.duration
        entries = [freedom, freedom + scene.freedoms][:terms]
        state[body, entries] = weights @ track
        errors[body, entries] = run.noise_guess(name) * np.linalg.norm(weights, axis=1)
    return state, errors
