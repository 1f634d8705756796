"""All that abduction sees of a model.

The joint density is a chain of stages. A stage takes a `vector[draw, :]`, which holds the unknowns'
coordinates and then the state, and its own `control[draw, :]`. It gives the next vector and some
residuals. The controls of all stages are the model's latent variables.

Each residual belongs to a group of `Scales`, whose sd it has. Those of group zero are standard
normal, and all others have the distribution of `scmdyn.model.errors`.

Each control, residual and entry of the vector also has an owner: a unit of the system, which acts
on others through events alone. What belongs to no one unit has the owner -1.

Where the process noise is integrated out, as in `scmdyn.model.shooting`, a stage has one more term
of the log density, which depends on the scales: `log_marginal(step, sds[..., group])`.
"""

from typing import NamedTuple, Protocol

import numpy as np

from scmdyn._arrays import Array
from scmdyn.model.budget import Budget
from scmdyn.model.coordinates import Coordinates


class Point(NamedTuple):
    """Where a path meets one stage: the vector that it brings, and its controls there."""

    vector: Array
    control: Array


class Step(NamedTuple):
    """What a stage gives, for each draw.

    The first `residuals` are the controls' departures from their prior mean. `values` follow from
    the unknowns, and are passed on so that later stages need not find them again. `hits[draw,
    event]` counts each kind of event, and `impacts` lists them, if they were recorded.
    """

    vector: Array
    values: Array
    residuals: Array
    states: Array
    hits: Array
    impacts: Array | None = None


class Layout(NamedTuple):
    """What all stages of a model share."""

    unknowns: slice  # of a vector
    state: slice
    memory: slice  # of a vector: the last stretch's drift, if that persists
    sizes: Array  # the typical size of each entry of a vector
    owners: Array  # of each entry of a vector
    units: int
    event_owners: Array  # [event, 2]
    nudge: float  # the step of a finite difference, in typical sizes
    releasable: bool  # whether a unit may be left to an outside cause
    positive: Array  # the entries of a vector that change by factors, such as a population
    budget: Budget


class Residuals(NamedTuple):
    """The group, owner and typical size of each residual."""

    groups: Array
    owners: Array
    sizes: Array

    def joined(self, other: "Residuals") -> "Residuals":
        return Residuals(*map(np.concatenate, zip(self, other, strict=True)))


class Stage(Protocol):
    @property
    def layout(self) -> Layout: ...

    @property
    def coordinates(self) -> Coordinates: ...

    @property
    def width(self) -> int:
        """The number of controls."""

    @property
    def frames(self) -> int:
        """The number of frames that it covers."""

    @property
    def residuals(self) -> Residuals: ...

    @property
    def log_norm(self) -> float:
        """The terms of its log density that depend on no variable and no scale."""

    def step(self, vector: Array, values: Array, control: Array, record: bool = False) -> Step: ...

    def log_factor(self, step: Step) -> Array | float:
        """The part of its log density that is not in its residuals, and so is not linearised."""
