"""Whether an answer can be trusted."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from math import isnan, nan
from typing import NamedTuple

import pandas as pd

from scmdyn.model.run import label

MOST_R_HAT, LEAST_EFFECTIVE = 1.1, 50
_MOST_LINES = 12


class Spell(NamedTuple):
    """A time in which something outside the graph acted on a body."""

    episode: Hashable | None
    body: Hashable
    start: float
    end: float


@dataclass(frozen=True, repr=False)
class Diagnostics:
    """`problems` say what is wrong and what to try. `notes` are worth knowing, and are no fault.

    `r_hat` and `ess` are the worst over the unknowns. `misfit` is the typical error of the fit,
    over the noise that the tracks' roughness shows: about 1 for white noise. `pareto_k` is that of
    the first importance sample, before any Metropolis steps. `flagged` lists the episodes that
    have problems.
    """

    problems: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    r_hat: float = nan
    ess: float = nan
    misfit: float = nan
    pareto_k: float = nan
    flagged: tuple[Hashable, ...] = ()
    spells: tuple[tuple[Hashable, ...], ...] = ()  # each a `Spell`, as a plain tuple

    @property
    def unexplained(self) -> pd.DataFrame:
        """The spells in which something outside the graph acted, such as a hand.

        Each has its `body`, `start` and `end`, and its `episode` if there are several.
        """
        table = pd.DataFrame(self.spells, columns=Spell._fields, dtype=object)
        table = table.astype({"start": float, "end": float}).infer_objects()
        return table.drop(columns="episode") if table["episode"].isna().all() else table

    @property
    def ok(self) -> bool:
        return not self.problems

    def __repr__(self) -> str:
        figures = f"R-hat {self.r_hat:.2f}, {self.ess:.0f} effective draws, "
        figures = f"{figures}misfit {self.misfit:.2f}" if self.ess > 0 else "not refined"
        lines = [f"- {line}" for line in self.problems] + [f"- Note: {line}" for line in self.notes]
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES:] = ["- More are in .problems and .notes."]
        return "\n".join([f"Diagnostics({'ok' if self.ok else 'not ok'}; {figures})", *lines])


def blamed(diagnostics: Diagnostics, episodes: Sequence[Hashable]) -> Diagnostics:
    """With the `episodes` that its problems are about. One that names none is about them all."""
    named = [e for e in episodes if any(p.startswith(label(e)) for p in diagnostics.problems)]
    flagged = () if diagnostics.ok else named or episodes
    return replace(diagnostics, flagged=tuple(e for e in flagged if e is not None))


def combined(each: Sequence[Diagnostics]) -> Diagnostics:
    """The worst of several worlds."""

    def worst(pick: Callable[..., float], figures: Iterable[float]) -> float:
        return pick((figure for figure in figures if not isnan(figure)), default=nan)

    return Diagnostics(
        tuple(problem for one in each for problem in one.problems),
        tuple(note for one in each for note in one.notes),
        worst(max, (one.r_hat for one in each)),
        worst(min, (one.ess for one in each)),
        worst(max, (one.misfit for one in each)),
        worst(max, (one.pareto_k for one in each)),
        tuple(dict.fromkeys(episode for one in each for episode in one.flagged)),
        tuple(spell for one in each for spell in one.spells),
    )
