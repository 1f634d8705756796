"""Prediction beside an abducted path.

A body that is on its factual path gets that path's departure from the equations again. One that
has strayed gets fresh disturbances in its place.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyro.distributions as dist

from scmdyn._arrays import Array
from scmdyn.engines.interface import Disturbance, Motion
from scmdyn.graph.scene import Scene
from scmdyn.inference.anchored.flaws import Flaws, gains
from scmdyn.inference.anchored.states import (
    OFF_CENTRE,
    at_the_rim,
    bridled,
    difference,
    drifted,
    moved,
    traced,
)
from scmdyn.model.draws import Draws
from scmdyn.model.dynamics import Dynamics
from scmdyn.model.scales import Learned

# A body has strayed once it is off by about these shares of its radius and of its speed.
_PLACE, _PACE = 0.25, 0.3
_STIRRED = 0.01  # radii from its start, at which a body has moved
_RUN_TO_RUN = 0.3  # the sd of the log of the model's error between runs of the same objects
_FORGOTTEN = 0.01  # the closeness below which the factual path counts for nothing
_ALIKE = 0.05  # the relative change of a value that leaves an impact the same impact


@dataclass(frozen=True, eq=False)
class AnchoredDraws(Draws):
    """The true states of a draw are `paths[which[draw], time, body, :]`.

    `offsets[draw, 2, body, axis]` are the scores of each body's errors of shape and of balance.
    Scenes of balls have no `flaws`, and nor have rigid worlds from files that lack them.
    """

    paths: Array = field(kw_only=True)
    which: Array = field(kw_only=True)
    offsets: Array = field(kw_only=True)
    flaws: Flaws | None = field(kw_only=True, default=None)

    def take(self, rows: Array) -> Self:
        used, which = np.unique(self.which[rows], return_inverse=True)
        flaws = self.flaws and Flaws(*(scores[rows] for scores in self.flaws))
        taken = replace(super().take(rows), flaws=flaws)
        return replace(taken, paths=self.paths[used], which=which, offsets=self.offsets[rows])

    @cached_property
    def dynamics(self) -> Dynamics:
        return AnchoredDynamics(self)

    @property
    def learned(self) -> Learned | None:
        """A run of free flight would say nothing of contacts, and so needs these."""
        names = [name for name in self.scales if not name.endswith("noise")]
        if not set(names) <= set(self.scale_priors.unknown):
            return None
        logs = {name: np.log(self.scales[name]) for name in names}
        return Learned(
            {k: dist.LogNormal(v.mean(), np.hypot(v.std(), _RUN_TO_RUN)) for k, v in logs.items()}
        )

    def finish(self, states: Array, start: Array, time: Array) -> None:
        """A body that is neither where it started nor on its factual path is off by its shape."""
        if "shape_error" not in self.scales:
            return
        scene, position = self.run.scene, states[..., self.run.scene.position]
        radii = scene.radii(self.run.typical_values)[:, None]
        place = np.interp(time, self.run.time, np.arange(len(self.run.time)))
        before, after = (self.paths[:, f(place).astype(int), :, :3] for f in (np.floor, np.ceil))
        factual = (before + (place % 1)[:, None, None] * (after - before))[self.which]
        strayed = np.square(position - factual).sum(axis=-1, keepdims=True) / (_PLACE * radii) ** 2
        begun = np.square(position - start[:, None, :, :3]).sum(axis=-1, keepdims=True)
        shares = np.sqrt(-np.expm1(-np.minimum(strayed, begun / (_STIRRED * radii) ** 2)))
        errors = (self.scales["shape_error"][:, None, None] * self.offsets[:, 0])[:, None]
        if self.flaws is not None:
            errors = errors + self.flaws.yielded(self.run, states, time, self.scales["model_error"])
        position += shares * radii * errors


class AnchoredDynamics(Dynamics):
    """Drifts of sd s change a velocity by s × `drifted` over a stretch."""

    def __init__(self, draws: AnchoredDraws) -> None:
        super().__init__(draws.run)
        self._paths, self._which, self._values = draws.paths, draws.which, draws.values
        self._radii = self.run.scene.radii(self.run.typical_values)
        self._flaws, self._error = draws.flaws, draws.scales["model_error"]
        self._gains: Array = gains(self.run.scene) if self._flaws else np.ones((2, 1))
        size = OFF_CENTRE * self._error[:, None] * self._radii * self._gains[1]
        self._off_centre = size[..., None] * draws.offsets[:, 1]
        # Draws with the same path differ only in values that never acted on it.
        _, self._firsts = np.unique(self._which, return_index=True)

    def forcing(
        self, disturbance: Array, span: float, drift_time: float, fresh: Array | None = None
    ) -> Disturbance:
        return Disturbance(disturbance[:, 0] / span, disturbance[:, 1] * self._gains[0, :, None])

    def advance(
        self,
        scene: Scene,
        values: Array,
        state: Array,
        time: Array,
        forcing: Disturbance | None,
        *,
        record: bool = False,
    ) -> Motion:
        assert forcing is not None
        run, drift = self.run, forcing.drift.copy()
        drift *= drifted(self._speeds(state), self._span(time[0]), self._radii)[..., None]
        drift[..., scene.angle] /= self._radii[:, None]
        kept = np.zeros(state.shape[:2])
        if time[0] < run.time[-1]:
            factual = self.cast(run.scene, int(np.searchsorted(run.time, time[0], "right")) - 1)
            anchors = self._anchors(factual, time)
            kept = self._closeness(state, anchors[self._which, 0])
            kept[:, sorted(factual.removed)] = 0.0
        if not kept.any():
            pushes = Disturbance(drift, forcing.kick)
            return self._disturbed(scene, values, state, time, pushes, 1 - kept, record)[0]

        needed = np.unique(self._which[kept.any(axis=1)])
        own = np.minimum(np.searchsorted(needed, self._which), len(needed) - 1)
        start = self._values[self._firsts[needed]], anchors[needed, 0]
        twin, had = traced(self, factual, *start, time)
        residuals = difference(scene, anchors[needed], twin.states)

        seen = (twin.hits[own] > 0) & self._alike(scene, values, kept)
        fresh = np.sqrt(1 - kept**2)[..., None]
        pushes = Disturbance(drift * fresh, forcing.kick * fresh, forcing.kick, seen)
        motion, touched = self._disturbed(scene, values, state, time, pushes, fresh[..., 0], record)

        rows, bodies = np.nonzero(kept)
        states, radii = motion.states[rows, :, bodies], self._radii[bodies, None]
        closeness = self._closeness(states, twin.states[own[rows], :, bodies], radii)
        shares = np.minimum.accumulate(closeness, axis=1)[..., None]
        changes = np.where(shares > 0, shares * residuals[own[rows], :, bodies], 0.0)
        motion.states[rows, 1:, bodies] = moved(scene, states, changes)[:, 1:]
        if touched is not None and had is not None:
            astray = (state != anchors[self._which, 0]).any(axis=-1)
            reached = self._reached(scene, values, astray, np.minimum(touched, had[own]))
            # Steps are cut for all bodies alike, which must not move one that nothing reached.
            unreached = time[:, None] <= reached[:, None]
            np.copyto(motion.states, anchors[self._which], where=unreached[..., None])
        waiting = sorted(scene.removed)
        motion.states[:, :, waiting] = state[:, None, waiting]
        return motion

    def _disturbed(
        self,
        scene: Scene,
        values: Array,
        state: Array,
        time: Array,
        pushes: Disturbance,
        fresh: Array,
        record: bool,
    ) -> tuple[Motion, Array | None]:
        """The motion under `pushes`, and the share `fresh[draw, body]` of the other errors."""
        if not scene.rigid:
            return bridled(self, scene, values, state, time, pushes, record), None
        if self._flaws is not None:
            values = self._flaws.rubbed(scene, values, self._error, fresh)
        off_centre = self._off_centre * fresh[..., None]
        return traced(self, scene, values, state, time, pushes, record, off_centre)

    def _span(self, time: float) -> float:
        """The duration of the stretch that holds a time, or past the data of a typical one."""
        knots = self.run.time[self.run.knots]
        spans = np.diff(knots)
        return np.append(spans, spans.mean())[np.searchsorted(knots, time, "right") - 1]

    def _speeds(self, state: Array, radii: Array | None = None) -> Array:
        radii = self._radii if radii is None else radii
        return at_the_rim(self.run.scene, state, radii)[..., 2:].sum(axis=-1)

    def _closeness(self, state: Array, other: Array, radii: Array | None = None) -> Array:
        scene, radii = self.run.scene, self._radii if radii is None else radii
        apart = at_the_rim(scene, difference(scene, state, other), radii)
        speed = self._speeds(other, radii) + 0.1 * self.run.speed
        squares = np.square(apart[..., :2].sum(axis=-1) / (_PLACE * radii))
        squares += np.square(apart[..., 2:].sum(axis=-1) / (_PACE * speed))
        closeness = np.exp(-squares / 2)
        return np.where(closeness > _FORGOTTEN, closeness, 0.0)

    def _anchors(self, scene: Scene, time: Array) -> Array:
        """`[path, time, body, :]`. Between frames the equations lead from one to the next."""
        frames, values = self.run.time, self._values[self._firsts]
        before = np.searchsorted(frames, time, "right") - 1
        anchors = self._paths[:, before]
        for index in np.flatnonzero(frames[before] != time):
            frame = before[index]
            times = np.array([frames[frame], time[index], frames[frame + 1]])
            states = traced(self, scene, values, anchors[:, index], times)[0].states
            lacking = difference(scene, self._paths[:, frame + 1], states[:, 2])
            share = (times[1] - times[0]) / (times[2] - times[0])
            anchors[:, index] = moved(scene, states[:, 1], share * lacking)
        return anchors

    def _alike(self, scene: Scene, values: Array, kept: Array) -> Array:
        """`[draw, contact]`: whether an impact there is still the factual one."""
        bodies, masses = len(scene.bodies), scene.of_bodies("mass")
        unweighed = values.copy()  # a mass changes no impact on a fixed thing
        unweighed[:, masses] = self._values[:, masses]
        changed = [self._changed(scene, each, _ALIKE) for each in (values, unweighed)]
        alike = np.zeros((len(values), len(scene.contacts)), bool)
        for index, contact in enumerate(scene.contacts):
            moving = [end for end in contact.ends if end < bodies]
            owners = [*contact.ends, len(scene.nodes) + (contact.edge or 0)]
            alike[:, index] = ~changed[len(moving) == 1][owners].any(axis=0)
            alike[:, index] &= (kept[:, moving] > 0.5).all(axis=1)
        return alike

    def _changed(self, scene: Scene, values: Array, share: float) -> Array:
        """`[node and then edge, draw]`: whether a value or a mask differs from the factual one."""
        differs = np.abs(values - self._values) > share * np.abs(self._values)
        changed = np.zeros((len(scene.nodes) + len(scene.edges), len(values)), bool)
        for p in scene.placements:
            owner = p.ends[0] if p.edge is None else len(scene.nodes) + p.edge
            changed[owner] |= differs[:, np.concatenate([[], *p.columns.values()]).astype(int)].any(
                1
            )
        changed[: len(scene.bodies)] |= differs[:, scene.parameters["gravity"].columns[None]].any(1)
        changed[[*scene.removed, *(len(scene.nodes) + edge for edge in scene.cut)]] = True
        return changed

    def _reached(self, scene: Scene, values: Array, astray: Array, touched: Array) -> Array:
        """`[draw, body]`: the earliest time at which an intervention can have come along edges."""
        changed, bodies = self._changed(scene, values, 0.0), len(scene.bodies)
        changed[:bodies] |= astray.T
        reached, times = np.where(changed, -np.inf, np.inf), iter(touched.T)
        edges = [p for p in scene.placements if p.edge is not None]
        acting = [next(times) if p.part._touches else -np.inf for p in edges]
        for _ in range(bodies):
            for p, since in zip(edges, acting, strict=True):
                source = reached[[*p.ends, len(scene.nodes) + (p.edge or 0)]].min(axis=0)
                for end in (end for end in p.ends if end < bodies):
                    reached[end] = np.minimum(reached[end], np.maximum(source, since))
        return reached[:bodies].T
