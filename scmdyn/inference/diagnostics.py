"""Whether an answer can be trusted."""

from dataclasses import dataclass
from math import nan

MOST_R_HAT, LEAST_EFFECTIVE = 1.1, 50


@dataclass(frozen=True, repr=False)
class Diagnostics:
    """`problems` say what is wrong and what to try. `notes` are worth knowing, and are no fault.

    `r_hat` and `ess` are the worst over the unknowns and the scales. `misfit` is the typical error
    of the fit, over the noise that the tracks' roughness shows: about 1 for white noise.
    """

    problems: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    r_hat: float = nan
    ess: float = nan
    misfit: float = nan

    @property
    def ok(self) -> bool:
        return not self.problems

    def __repr__(self) -> str:
        figures = (
            f"R-hat {self.r_hat:.2f}, {self.ess:.0f} effective draws, misfit {self.misfit:.2f}"
        )
        verdict = "ok" if self.ok else "not ok"
        head = f"Diagnostics({verdict}; {figures if self.ess > 0 else 'not refined'})"
        lines = [f"- {line}" for line in self.problems] + [f"- Note: {line}" for line in self.notes]
        return "\n".join([head, *lines])


def combined(each: list[Diagnostics]) -> Diagnostics:
    """The worst of several worlds."""
    return Diagnostics(
        tuple(problem for one in each for problem in one.problems),
        tuple(note for one in each for note in one.notes),
        max((one.r_hat for one in each if one.ess > 0), default=nan),
        min((one.ess for one in each if one.ess > 0), default=nan),
        max((one.misfit for one in each if one.ess > 0), default=nan),
    )
