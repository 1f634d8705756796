"""The encoder's posterior alone. What only a forecast needs is left until one is asked for."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scmdyn._arrays import Array
from scmdyn.graph.prior import Prior
from scmdyn.model.draws import Draws
from scmdyn.model.initial_state import InitialState
from scmdyn.model.run import Run
from scmdyn.model.scales import Scales


@dataclass(frozen=True, eq=False)
class Encoded:
    """`unknowns[draw, component]` for a run, and a `seed` for the rest."""

    run: Run
    unknowns: Array
    noise: object
    model_error: object
    seed: np.random.SeedSequence

    @cached_property
    def smoothed(self) -> list[Draws]:
        """Holds the run's full draws, once the smoother has been asked for them."""
        return []

    def unsmoothed(self) -> Draws:
        """For a run that the smoother cannot follow. The first state is from a line through the
        first frames, the noise from the tracks' roughness, and the model's error from its prior.
        """
        run, count, rng = self.run, len(self.unknowns), np.random.default_rng(self.seed)
        initial, scales = InitialState(run), Scales([run], self.noise, self.model_error)
        sds = scales.named(scales.sds(rng.standard_normal((count, len(scales.unknown)))))
        sds |= {name: np.full(count, sd) for name, sd in scales.guesses(run).items()}
        start = initial.guess + initial.doubt * rng.standard_normal((count, len(initial)))
        states = initial.state(Prior(run.scene).fill(self.unknowns), start)[:, None]
        return Draws(run, self.unknowns, states, None, sds, scales, np.full(count, np.nan))
