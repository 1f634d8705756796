"""A bounded store of earlier runs, with an equal share for each condition that was learned."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn.graph.labels import labelled_states
from scmdyn.graph.scene import Scene
from scmdyn.model.run import Run


class Remembered(NamedTuple):
    """A `condition` is one call of `fit` or `amortize`, which had `out_of` runs."""

    run: Run
    values: Array  # [column], as abducted by `fit`, and NaN for what is not known
    condition: int
    out_of: int
    outdated: bool = False  # a law has changed since, so only its counterfactuals are still true


@dataclass(frozen=True)
class Memory:
    size: int = 0
    kept: tuple[Remembered, ...] = ()

    def resized(self, size: Any, scene: Scene) -> "Memory":
        """For the argument `memory=` of a call on runs of `scene`."""
        if size is not None and (not isinstance(size, Integral) or size is True or int(size) < 0):
            raise InputError(f"memory must be a number of runs, zero or more, not {size!r}.")
        size = self.size if size is None else int(size)
        if size and self.kept and self.kept[0].run.scene.axes != scene.axes:
            raise InputError(
                f"The remembered runs have {self.kept[0].run.scene.axes} axes, and these have "
                f"{scene.axes}. Pass memory=0 to forget them."
            )
        return Memory(size, self.kept if size else ())

    def after(
        self, runs: Sequence[Run], values: Sequence[Array], rng: np.random.Generator
    ) -> "Memory":
        """With a new condition. Whichever has the most runs loses one at random, until all fit."""
        condition = max((each.condition for each in self.kept), default=-1) + 1
        new = (Remembered(*each, condition, len(runs)) for each in zip(runs, values, strict=True))
        every = [*self.kept, *new]
        taken: Counter[int] = Counter()
        turns = np.zeros(len(every))
        for index in rng.permutation(len(every)):
            taken[every[index].condition] += 1
            turns[index] = taken[every[index].condition] + rng.random()
        return replace(self, kept=tuple(every[i] for i in np.sort(np.argsort(turns)[: self.size])))

    def datasets(self) -> list[xr.Dataset]:
        found = []
        for run, _, condition, *_ in self.kept:
            states = labelled_states(run.scene, run.seen.copy(), ("time",))
            seen = states[[name for name in states.data_vars if name in run.fields]]
            labels = {} if run.episode is None else {"episode": run.episode}
            if run.position_sd is not None:
                seen["position_sd"] = seen["position"].dims, run.position_sd.copy()
            seen["present"] = ("time", "body"), run.present.copy()
            found.append(seen.assign_coords({"time": run.time, "condition": condition, **labels}))
        return found

    def stands_for(self, remembered: Remembered) -> float:
        """For how many of its condition's runs."""
        return remembered.out_of / sum(each.condition == remembered.condition for each in self.kept)


def checked_rehearsals(count: Any) -> int:
    if not isinstance(count, Integral) or count is True or int(count) < 0:
        raise InputError(f"rehearsals must be a whole number, zero or more, not {count!r}.")
    return int(count)


def with_known(run: Run, scene: Scene, known: Array) -> Run:
    """The run as one of `scene`, with these values in place of the scene's and its unknowns."""
    return replace(run, scene=replace(scene, known=known, by_episode={}))
