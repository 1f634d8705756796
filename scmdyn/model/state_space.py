"""The state-space model of runs that share some unknowns. It alone says what is random, and how."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn.graph.subscenes import Subscenes
from scmdyn.model.budget import Budget
from scmdyn.model.dynamics import Dynamics
from scmdyn.model.gaussians import Gaussian
from scmdyn.model.measurement import Measurement
from scmdyn.model.run import Run
from scmdyn.model.scales import Scales
from scmdyn.model.stage import Layout, Point
from scmdyn.model.start import Start
from scmdyn.model.transition import Transition

# Engines locate impacts to 1e-12, so derivatives with this step are good to five digits.
_NUDGE = 1e-7
# Variables take steps that follow their error, and a change in those must not pass for a slope.
_NUDGE_OF_VARIABLES = 1e-5


class Estimate(NamedTuple):
    """A path through one run, in terms that outlast a change of the model.

    It has the `unknowns[stretch, :]` as coordinates, the `states[time, body, :]`, the
    `disturbance[stretch, 2, body, freedom]` and the `delays[stretch, body]`. It need not be
    continuous from stretch to stretch.
    """

    unknowns: Array
    states: Array
    disturbance: Array
    delays: Array

    def take_in(self, part: "Estimate", stage: Transition, bodies: Array, unknowns: Array) -> None:
        """Copy one stage of the estimate for some bodies, which has some of the unknowns."""
        frames = slice(stage.first, stage.last + 1)
        self.unknowns[stage.stretch, unknowns] = part.unknowns[stage.stretch]
        self.states[frames, bodies] = part.states[frames]
        self.disturbance[stage.stretch][:, bodies] = part.disturbance[stage.stretch]
        self.delays[stage.stretch, bodies] = part.delays[stage.stretch]


@dataclass(frozen=True, eq=False)
class StateSpaceModel:
    """A `Start` and then a `Transition` for each stretch, for each of the `runs` in turn.

    The runs share the unknowns in `pooled`. `correlation` is that of the noise in neighbouring
    frames, and `drift_time` the drift's correlation time. Models made from this one share its
    `budget`.
    """

    runs: tuple[Run, ...]
    dynamics: tuple[Dynamics, ...]
    scales: Scales
    pooled: Array
    budget: Budget
    correlation: float = 0.0
    drift_time: float = 0.0

    @classmethod
    def of(cls, runs: Sequence[Run], scales: Scales, pooled: Array) -> "StateSpaceModel":
        dynamics = tuple(Dynamics(run, pooled) for run in runs)
        model = cls(tuple(runs), dynamics, scales, pooled, Budget(runs))
        if (errors := runs[0].scene.errors) is None:
            return model
        correlation = errors.correlation ** (runs[0].frame_time / errors.frame)
        return replace(
            model, correlation=correlation, drift_time=errors.drift_time * (not scales.exact)
        )

    @cached_property
    def layout(self) -> Layout:
        run, dynamics = self.runs[0], self.dynamics[0]
        scene, known = run.scene, len(self.pooled)
        remembered = scene.freedoms if self.drift_time else 0
        parts = [
            (np.ones(known), _owners_of_unknowns(dynamics)),
            (run.entry_sizes.ravel(), scene.units.repeat(run.seen.shape[-1])),
            (dynamics.drift_sizes.repeat(remembered), scene.units.repeat(remembered)),
        ]
        sizes, owners = map(np.concatenate, zip(*parts, strict=True))
        of_nodes = np.append(scene.units, np.full(len(scene.nodes) - len(scene.bodies), -1))
        # Far from the origin, rounding would swamp the usual step.
        farthest = max(np.nan_to_num(np.abs(r.seen[..., scene.position])).max() for r in self.runs)
        nudge = _NUDGE_OF_VARIABLES if scene.variables else _NUDGE
        relative = np.flatnonzero(scene.relative) * run.seen.shape[-1] + scene.value
        return Layout(
            unknowns=slice(0, known),
            state=slice(known, known + run.seen[0].size),
            memory=slice(known + run.seen[0].size, len(sizes)),
            sizes=sizes,
            owners=owners,
            releasable=not scene.variables,
            positive=known + relative,
            budget=self.budget,
            units=int(scene.units.max()) + 1,
            event_owners=of_nodes[dynamics.ends],
            nudge=max(nudge, float(np.sqrt(4 * np.spacing(farthest) / run.extent))),
        )

    @cached_property
    def prior(self) -> Gaussian:
        """The Gaussian that is most like the prior of one run's unknowns, over their scores."""
        belief = self.runs[0].scene.belief
        if belief is None:
            return Gaussian.standard(len(self.pooled))
        return Gaussian.of(belief.mean, belief.covariance)

    @cached_property
    def episodes(self) -> list[tuple[Start, list[Transition]]]:
        """The stages of each run."""
        found, shared = [], (self.layout, self.scales)
        for index, (run, dynamics) in enumerate(zip(self.runs, self.dynamics, strict=True)):
            owns = self.owned(index)
            gaussian = None if run.scene.belief is None else self.prior.marginal(owns)
            first = Measurement(run, self.scales, 0, 0)
            transitions = [
                Transition(dynamics, run, *shared, stretch, self.correlation, self.drift_time)
                for stretch in range(len(run.knots) - 1)
            ]
            found.append((Start(dynamics, run, self.layout, first, owns, gaussian), transitions))
        return found

    def owned(self, index: int) -> Array:
        """The unknowns that a run's start draws, ending with slabs' strengths and the discrete."""
        owns = np.flatnonzero(~self.pooled | (index == 0))
        coordinates = self.dynamics[index].coordinates
        is_strength = np.isin(owns, [slab.strength for slab in coordinates.slabs.values()])
        return owns[np.lexsort([is_strength, np.isin(owns, list(coordinates.levels))])]

    @cached_property
    def stages(self) -> list[Start | Transition]:
        stages: list[Start | Transition] = []
        for start, transitions in self.episodes:
            stages += [start, *transitions]
        return stages

    def with_run(self, index: int, run: Run) -> "StateSpaceModel":
        """With other knots or masks in one run."""
        return replace(self, runs=(*self.runs[:index], run, *self.runs[index + 1 :]))

    def alone(self, index: int) -> "StateSpaceModel":
        """The model of one of the runs."""
        return replace(self, runs=(self.runs[index],), dynamics=(self.dynamics[index],))

    def releasing(self, stage: Transition, unit: int, tangled: bool) -> "StateSpaceModel":
        """With a unit outside the equations during that stage, for one of the two reasons."""
        index, name = self.dynamics.index(stage.dynamics), "tangled" if tangled else "unexplained"
        run = self.runs[index]
        mask = run.mask(name).copy()
        mask[stage.stretch] |= (run.scene.units == unit) & run.modelled[stage.first]
        return self.with_run(index, run.changed(**{name: mask}))

    @property
    def divisible(self) -> bool:
        """Whether `among` can be used."""
        return len(self.runs[0].scene.networks) <= 1 and not self.runs[0].scene.has_equations

    def among(self, units: Array) -> tuple["StateSpaceModel", Array, Array]:
        """The model of some units of one run, and where its bodies and its vector lie in ours."""
        (run,) = self.runs
        bodies = np.flatnonzero(np.isin(run.scene.units, units))
        scene, components = self._subscenes.among(bodies)
        masks = {name: getattr(run, name) for name in ("position_sd", "unexplained", "tangled")}
        own = run.changed(
            scene=scene,
            seen=run.seen[:, bodies],
            present=run.present[:, bodies],
            splits=run.knots,
            **{name: mask[:, bodies] for name, mask in masks.items() if mask is not None},
        )
        pooled = self.pooled[components]
        model = replace(self, runs=(own,), dynamics=(Dynamics(own, pooled),), pooled=pooled)
        owned = np.isin(self.layout.owners, units)
        owned[self.layout.unknowns] = False
        return model, bodies, np.append(components, np.flatnonzero(owned))

    @cached_property
    def _subscenes(self) -> Subscenes:
        return Subscenes(self.runs[0].scene)

    def path(self, estimates: Sequence[Estimate]) -> list[Point]:
        """A point for each stage, from an estimate for each run."""
        points = []
        for (start, transitions), estimate in zip(self.episodes, estimates, strict=True):
            vector = self.vector(estimate, 0)
            values = start.coordinates.values(vector[None, self.layout.unknowns])
            scores = start.initial.scores_of(values, estimate.states[:1])
            coded = start.initial.coded(values, estimate.states[:1])
            points.append(Point(vector, np.append(scores, vector[start.owns])))
            for stage in transitions:
                vector = self.vector(estimate, stage.stretch, stage.first)
                if not stage.stretch:
                    vector[self.layout.state] = coded.ravel()
                noise = estimate.disturbance[stage.stretch], estimate.delays[stage.stretch]
                control = stage.control(vector, *noise, estimate.states[stage.last])
                points.append(Point(vector, control))
        return points

    def vector(self, estimate: Estimate, stretch: int, frame: int = 0) -> Array:
        """The vector that reaches a stretch, which begins at `frame`."""
        memory = estimate.disturbance[stretch - 1, 0] * (stretch > 0) if self.drift_time else []
        parts = estimate.unknowns[stretch], estimate.states[frame], memory
        return np.concatenate([np.ravel(part) for part in parts])

    def estimates(self, path: Sequence[Point], states: Sequence[Array]) -> Iterator[Estimate]:
        """The inverse of `path`, given each stage's `states[frame, body, :]` there."""
        along = iter(zip(path, states, strict=True))
        for start, transitions in self.episodes:
            estimate = self.blank(start.run)
            next(along)
            for stage, (point, own) in zip(transitions, along, strict=False):
                self.record(estimate, stage, point, own)
            yield estimate

    def blank(self, run: Run) -> Estimate:
        count, shape = len(run.knots) - 1, self.dynamics[0].shape
        unknowns, disturbance = np.zeros((count, len(self.pooled))), np.zeros((count, *shape))
        return Estimate(
            unknowns, np.zeros(run.seen.shape), disturbance, np.zeros(run.outside.shape)
        )

    def record(self, estimate: Estimate, stage: Transition, point: Point, states: Array) -> None:
        """Write one stage's part of a path into an estimate."""
        estimate.unknowns[stage.stretch] = point.vector[self.layout.unknowns]
        estimate.states[stage.first : stage.last + 1] = states
        estimate.disturbance[stage.stretch] = stage.disturbance(*(a[None] for a in point))[0]
        estimate.delays[stage.stretch] = stage.delays(point.control[None])[0]


def _owners_of_unknowns(dynamics: Dynamics) -> Array:
    """An unknown of an edge acts through either end, so the first end may own it."""
    scene, prior = dynamics.run.scene, dynamics.coordinates.prior
    of_columns = np.full(len(scene.known), -1)
    for placement in scene.placements:
        if min(placement.ends) < len(scene.bodies):
            for columns in placement.columns.values():
                of_columns[scene.with_ancestors(columns)] = scene.units[min(placement.ends)]
    lowest, highest = np.full(len(prior) + 1, len(scene.bodies)), np.full(len(prior) + 1, -1)
    np.minimum.at(lowest, prior.source, of_columns)
    np.maximum.at(highest, prior.source, of_columns)
    return np.where(lowest == highest, lowest, -1)[:-1]
