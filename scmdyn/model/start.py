"""The stage that begins a run."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from scmdyn._arrays import Array
from scmdyn.graph.belief import Belief
from scmdyn.model.coordinates import Coordinates
from scmdyn.model.dynamics import Dynamics
from scmdyn.model.gaussians import Gaussian
from scmdyn.model.initial_state import InitialState, state_on_line
from scmdyn.model.measurement import Measurement
from scmdyn.model.run import Run
from scmdyn.model.slabs import GatePrior, gate_prior
from scmdyn.model.stage import Layout, Residuals, Step

_HELD = 1e-3  # the sd of the score of an unknown that is all but fixed


@dataclass(frozen=True, eq=False)
class Start:
    """Its controls are the first state's scores, then the coordinates of the unknowns it `owns`.

    Of those the discrete ones come last. In the residuals, the `gaussian` over their scores stands
    in for their prior, and `log_factor` makes up the difference. The gates that are `sure`
    are never drawn as absent.
    """

    dynamics: Dynamics
    run: Run
    layout: Layout
    measurement: Measurement
    owns: Array
    gaussian: Gaussian | None = None
    sure: tuple[int, ...] = ()
    frames = 1

    @property
    def coordinates(self) -> Coordinates:
        return self.dynamics.coordinates

    @property
    def initial(self) -> InitialState:
        return self.dynamics.initial_state()

    @cached_property
    def width(self) -> int:
        return len(self.initial) + len(self.owns)

    @cached_property
    def discrete(self) -> list[int]:
        """The components whose coordinates are the last controls."""
        return [
            component for component in self.owns.tolist() if component in self.coordinates.levels
        ]

    @cached_property
    def enumerated(self) -> list[int]:
        """Those, after the strengths of their slabs. No Gaussian will do for any of them."""
        slabs = [gate for gate in self.discrete if gate in self.coordinates.slabs]
        return self.owns[len(self.owns) - len(self.discrete) - len(slabs) :].tolist()

    @cached_property
    def gate_priors(self) -> dict[int, GatePrior]:
        own = self.coordinates
        return {gate: gate_prior(gate, own.slabs.get(gate), own.prior) for gate in own.gates}

    @cached_property
    def belief(self) -> Belief | None:
        belief = self.run.scene.belief
        return None if belief is None else belief.marginal(self.owns)

    @cached_property
    def residuals(self) -> Residuals:
        owners = np.append(self.run.scene.units[self.initial.bodies], np.full(len(self.owns), -1))
        own = Residuals(np.zeros(self.width, np.intp), owners, np.ones(self.width))
        return own.joined(self.measurement.residuals)

    @property
    def log_norm(self) -> float:
        return self.measurement.log_norm

    def holding(self, components: Array, scores: Array | float) -> "Start":
        """With a Gaussian that all but fixes some of the unknowns at those scores."""
        prior, own = (
            self.gaussian or Gaussian.standard(len(self.owns)),
            np.isin(self.owns, components),
        )
        mean, factor = prior.mean.copy(), prior.cholesky.copy()
        mean[own], factor[own] = scores, _HELD * np.eye(len(own))[own]
        return replace(self, gaussian=Gaussian(mean, factor))

    def step(self, vector: Array, values: Array, control: Array, record: bool = False) -> Step:
        layout, first = self.layout, len(self.initial)
        vector = vector.copy()
        vector[:, self.owns], vector[:, layout.memory] = control[:, first:], 0.0
        values = self.coordinates.values(vector[:, layout.unknowns])
        state = self.initial.state(values, control[:, :first])
        vector[:, layout.state] = self.initial.coded(values, state).reshape(len(state), -1)
        residuals = self.measurement.innovations(state, self.width)
        residuals[:, :first] = control[:, :first]
        scores = self.coordinates.scores(vector[:, layout.unknowns])[:, self.owns]
        residuals[:, first : self.width] = (
            self.gaussian.whitened(scores) if self.gaussian else scores
        )
        hits = np.zeros((len(state), len(layout.event_owners)), np.int64)
        return Step(vector, values, residuals, state[:, None], hits)

    def guards(self, values: Array, states: Array) -> Array:
        """`Dynamics.guards`, in a first state."""
        scene = self.dynamics.cast(self.run.scene, 0)
        return self.dynamics.guards(scene, values, states, self.run.time[:1])

    def log_factor(self, step: Step) -> Array:
        """It takes discrete unknowns to be at their levels, and gives those their probabilities."""
        coordinates, smooth = self.coordinates, self.owns[: len(self.owns) - len(self.discrete)]
        scores = coordinates.scores(step.vector[:, self.layout.unknowns]).copy()
        factor = np.square(step.residuals[:, len(self.initial) : self.width]).sum(axis=1) / 2
        factor -= (np.square(scores) / 2 + coordinates.log_slopes(scores))[:, smooth].sum(axis=1)
        for component in self.discrete:
            levels = coordinates.levels[component]
            level = coordinates.level(component, scores[:, component])
            scores[:, component] = levels.scores[level]
            factor += np.log(levels.chances[level])
        return factor + (self.belief.log_ratio(scores[:, self.owns]) if self.belief else 0.0)

    def guesses(self, frame: int, vectors: Array, rng: np.random.Generator) -> Array:
        """`rewound` from a line through the data at `frame`, with more of its error in each row."""
        line, errors = state_on_line(self.run, frame)
        jitter = np.linspace(0, 1, len(vectors))[:, None, None] * np.nan_to_num(errors, posinf=0)
        states, vectors = line + jitter * rng.standard_normal(jitter.shape), vectors.copy()
        vectors[:, self.layout.state] = states.reshape(len(states), -1)
        controls, initial = self.rewound(frame, vectors), self.initial
        if initial.variables is not None:
            own, widths = controls[:, : len(initial)], np.linspace(0, 1, len(vectors))[:, None]
            around = initial.guess + widths * initial.doubt * rng.standard_normal(own.shape)
            own[:, initial.of_variables] = around[:, initial.of_variables]
        return controls

    def rewound(self, frame: int, vectors: Array) -> Array:
        """Controls `[draw, :]` that lead to about those `vectors` at a later `frame`."""
        values = self.coordinates.values(vectors[:, self.layout.unknowns])
        state = vectors[:, self.layout.state].reshape(len(vectors), *self.run.seen.shape[1:])
        if self.run.scene.tangible:
            state = self.dynamics.backwards(frame, values, self.initial.settle(values, state))[:, 0]
        return np.hstack([self.initial.scores_of(values, state), vectors[:, self.owns]])
