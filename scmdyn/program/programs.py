"""Builds the program and the guide for a user's arguments, and keeps the last ones.

Pyro's samplers call a model thousands of times with the same data.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from scmdyn._errors import InputError
from scmdyn._plain import plain
from scmdyn.encoders.amortized import Encoder
from scmdyn.encoders.tuning import Tuning
from scmdyn.graph.prior import pooled_components
from scmdyn.graph.records import along_runs
from scmdyn.graph.scene import Scene
from scmdyn.inference.episodes import Abduction
from scmdyn.inference.lengths import declared_lengths, loosened
from scmdyn.model.draws import Draws
from scmdyn.model.reading import runs_of
from scmdyn.model.scales import Scales
from scmdyn.model.shooting import ShootingModel, model_of
from scmdyn.program.encoder_guide import SolidGuide, StructuredGuide
from scmdyn.program.program import Program
from scmdyn.program.shooting import program_of
from scmdyn.program.smoother_guide import SmootherGuide, check_smooth

_DRAWS = 16  # that are abducted to find the mode


@dataclass(frozen=True, eq=False)
class Declared:
    """The model of some data as the graph declares it, with no adaptation."""

    scene: Scene
    data: xr.Dataset
    noise: Any
    model_error: Any
    pool: bool | Iterable[str]
    _guides: dict[str, SolidGuide | StructuredGuide] = field(default_factory=dict)  # by reader

    def is_for(self, data: xr.Dataset, *settings: Any) -> bool:
        own = self.noise, self.model_error, self.pool
        same = all(
            a is b or (isinstance(a, float) and a == b) for a, b in zip(own, settings, strict=True)
        )
        return same and self.data.identical(data)

    @cached_property
    def program(self) -> Program:
        runs, pooled = runs_of(self.scene, self.data), pooled_components(self.scene, self.pool)
        model = model_of(runs, Scales(runs, plain(self.noise), self.model_error), pooled)
        return program_of(model, "episode" in along_runs(self.data))

    @cached_property
    def smoother(self) -> SmootherGuide:
        return self._smoother(None)

    def encoded(self, tuning: Tuning) -> None:
        solid = isinstance(self.program.model, ShootingModel)
        if self.program.plated and solid:
            raise InputError(
                "The encoder guides one run of solids. Pick one with .isel(episode=0)."
            )
        if (reader := tuning.reader) not in self._guides:
            self._guides[reader] = (
                SolidGuide(self.program, reader)
                if solid
                else StructuredGuide(self._smoother(tuning.encoder), reader)
            )
        self._guides[reader](tuning)

    def _smoother(self, encoder: Encoder | None) -> SmootherGuide:
        check_smooth(self.program.model)
        settings = plain(self.noise), self.model_error, self.pool
        abduction = Abduction(encoder, _DRAWS, encoder is None, *settings)
        found, _ = abduction(self.program.model.runs, np.random.SeedSequence(0), quiet=True)
        return SmootherGuide(self.program, [each for each in found if isinstance(each, Draws)])


def adapted(runs: Sequence[Draws], pool: bool | Iterable[str], plated: bool) -> Program:
    """The program of the model that abduction sampled, with its knots, masks and correlations."""
    first = runs[0]
    one_model = all(each.scale_priors is first.scale_priors for each in runs)
    alike = len({(each.correlation, each.drift_time) for each in runs}) == 1
    if not (one_model or (pool and alike)):
        raise InputError(
            "Each episode of this world has a model of its own. Abduct one, or pool them."
        )
    if any(not np.array_equal(each.run.time, first.run.time) for each in runs):
        raise InputError("A plate needs episodes with the same frames. Abduct one of them.")
    pooled = pooled_components(first.run.scene, pool)
    model = model_of([each.run for each in runs], first.scale_priors, pooled)
    model = replace(model, correlation=first.correlation, drift_time=first.drift_time)
    if first.remeasured:
        model = loosened(model, declared_lengths(first.run.scene))
    return program_of(model, plated)
