"""The joint density as a chain of stages, which is what makes long, chaotic runs tractable.

A stage takes a `vector[draw, :]` (the unknowns' coordinates, then the state) and its own
`control[draw, :]`, and gives the next vector. The controls of all stages are the model's latent
variables. Each has a normal prior whose sd is that of its group in `Scales`.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from scmdyn._arrays import Array
from scmdyn.graph.scene import Scene
from scmdyn.model.coordinates import Coordinates
from scmdyn.model.dynamics import Course
from scmdyn.model.gaussians import Gaussian
from scmdyn.model.initial_state import Opening
from scmdyn.model.measurement import Measurement
from scmdyn.model.run import Run
from scmdyn.model.scales import Scales


class Step(NamedTuple):
    """What a stage gives. `strays` are its controls' departures from their prior mean."""

    vector: Array
    values: Array
    strays: Array
    states: Array | None = None
    hits: Array | None = None
    impacts: Array | None = None


class Stage(Protocol):
    @property
    def coordinates(self) -> Coordinates: ...

    @property
    def groups(self) -> Array:
        """The group of each control."""

    @property
    def frames(self) -> int: ...

    @property
    def measurement(self) -> Measurement | None: ...

    def step(self, vector: Array, values: Array, control: Array) -> Step: ...


@dataclass(frozen=True, eq=False)
class Start:
    """Begins a run. Its controls are the first state's scores, then the unknowns that it `owns`.

    A `proposal` stands in for those unknowns' prior.
    """

    course: Course
    opening: Opening
    coordinates: Coordinates
    owns: Array
    measurement: Measurement
    proposal: Gaussian | None = None
    frames = 1

    @cached_property
    def groups(self) -> Array:
        return np.zeros(len(self.opening) + len(self.owns), np.intp)

    def step(self, vector: Array, values: Array, control: Array) -> Step:
        first, unknowns = control[:, : len(self.opening)], vector[:, : len(self.coordinates)].copy()
        unknowns[:, self.owns] = control[:, len(self.opening) :]
        scores = self.coordinates.scores(unknowns)
        values = self.coordinates.prior.values(scores)
        state = self.opening.state(values, first)
        strays = scores[:, self.owns]
        if self.proposal is not None:
            strays = np.linalg.solve(self.proposal.cholesky, (strays - self.proposal.mean).T).T
        vector = np.concatenate([unknowns, state.reshape(len(state), -1)], axis=1)
        return Step(
            vector, values, np.ascontiguousarray(np.hstack([first, strays])), state[:, None]
        )

    def log_volume(self, vector: Array) -> Array:
        """The log of the coordinates' volume over that of the scores, at the vector it gave."""
        scores = self.coordinates.scores(vector[:, : len(self.coordinates)])
        return self.coordinates.log_slopes(scores)[:, self.owns].sum(axis=1)


@dataclass(frozen=True, eq=False)
class Stretch:
    """Moves from the frame `first` to the frame `last`. Its controls are the disturbances.

    `span` is the whole stretch's duration, which ending it early leaves alone. The contact
    `cut` does not act. The likelihood reads `counted`, if that is given, in place of the run.
    """

    course: Course
    coordinates: Coordinates
    scales: Scales
    first: int
    last: int
    span: float
    correlation: float = 0.0
    cut: int | None = None
    counted: Run | None = None

    @property
    def frames(self) -> int:
        return self.last - self.first

    @cached_property
    def groups(self) -> Array:
        both = [self.scales.group["drift"], self.scales.group["model_error"]]
        return np.repeat(both, 0 if self.scales.exact else np.prod(self.course.shape[1:]))

    @cached_property
    def measurement(self) -> Measurement:
        run = self.counted or self.course.run
        return Measurement(run, self.scales, self.first + 1, self.last, self.correlation)

    def step(self, vector: Array, values: Array, control: Array, record: bool = False) -> Step:
        course, run, forcing = self.course, self.course.run, None
        size = run.seen[0].size
        if not self.scales.exact:
            forcing = course.forcing(control.reshape(-1, *course.shape), self.span)
        state = vector[:, -size:].reshape(-1, *run.seen.shape[1:])
        time = run.time[self.first : self.last + 1]
        states, *contacts = course.advance(self.scene, values, state, time, forcing, record=record)
        vector = np.concatenate([vector[:, :-size], states[:, -1].reshape(-1, size)], axis=1)
        return Step(vector, values, control, states, *contacts)

    @cached_property
    def scene(self) -> Scene:
        scene = self.course.cast(self.course.run.scene, self.first)
        if self.cut is None:
            return scene
        ends = tuple(scene.nodes[end] for end in scene.contacts[self.cut].ends)
        return scene.without(edges=[scene.edge_index(ends)])


@dataclass(frozen=True, eq=False)
class Summary:
    """Stands in for earlier stages: the vector is `centre + factor @ control`."""

    coordinates: Coordinates
    centre: Array
    factor: Array
    mean: Array  # of the controls
    frames: int
    measurement = None

    @cached_property
    def groups(self) -> Array:
        return np.zeros(len(self.mean), np.intp)

    def step(self, vector: Array, values: Array, control: Array) -> Step:
        vector = self.centre + control @ self.factor.T
        values = self.coordinates.values(vector[:, : len(self.coordinates)])
        return Step(vector, values, control - self.mean)


class Chain:
    """The stages of runs that share the unknowns in `pooled`, and what they have in common."""

    def __init__(
        self, runs: Sequence[Run], scales: Scales, pooled: Array, prior: Gaussian | None = None
    ) -> None:
        scene = runs[0].scene
        self.runs, self.scales, self.pooled, self.prior = runs, scales, pooled, prior
        self.correlation = 0.0
        self.coordinates, self.skipped = Coordinates(scene), dict[Run, Array]()
        self.stages: list[Start | Stretch] = []
        for run in runs:
            course, owns = Course(run), np.flatnonzero(~pooled | (not self.stages))
            own = self.coordinates if run.scene is scene else Coordinates(run.scene)
            measurement, known = Measurement(run, scales, 0, 0), prior and prior.marginal(owns)
            self.stages.append(Start(course, Opening(run), own, owns, measurement, known))
            for first, last in zip(run.knots, run.knots[1:], strict=False):
                span = run.time[last] - run.time[first]
                self.stages.append(Stretch(course, own, scales, first, last, span))
        entries = runs[0].state_sizes
        #: The typical size of each entry of a vector.
        self.sizes = np.append(np.ones(len(pooled)), np.tile(entries, len(scene.bodies)))
        #: `[contact, entry]`: whether an impact there changes that entry of a vector at once.
        self.jolts = np.zeros((len(scene.contacts), len(self.sizes)), np.float32)
        for jolts, contact in zip(self.jolts, scene.contacts, strict=True):
            ends = [end for end in contact.ends if end < len(scene.bodies)]
            moved = np.isin(scene.linkages, scene.linkages[ends])
            jolts[len(pooled) :] = moved.repeat(len(entries))

    def with_correlation(self, correlation: float) -> "Chain":
        other = self._changed(lambda stage: replace(stage, correlation=correlation))
        other.correlation = correlation
        return other

    def skipping(self, skipped: dict[Run, Array]) -> "Chain":
        """The chain whose likelihood leaves out each run's `skipped[time, body]`."""
        counted = {
            run: replace(run, seen=np.where(mask[..., None], np.nan, run.seen))
            for run, mask in skipped.items()
        }
        other = self._changed(lambda stage: replace(stage, counted=counted.get(stage.course.run)))
        other.skipped = skipped
        return other

    def _changed(self, change: Callable[[Stretch], Stretch]) -> "Chain":
        other = copy(self)
        other.stages = [change(s) if isinstance(s, Stretch) else s for s in self.stages]
        return other


def through(stages: Sequence[Stage], frames: int) -> list[Stage]:
    """The stages that cover the first `frames` frames, with the last cut short."""
    kept: list[Stage] = []
    for stage in stages:
        if frames <= 0:
            break
        if isinstance(stage, Stretch) and stage.frames > frames:
            stage = replace(stage, last=stage.first + frames)
        kept.append(stage)
        frames -= stage.frames
    return kept
