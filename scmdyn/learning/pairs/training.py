"""The loop of Algorithm 1, with growing batches and early stopping."""

from collections.abc import Iterator

import numpy as np

from scmdyn._arrays import Array
from scmdyn.learning.pairs.descent import Curvature, Descent, Objective, Residuals
from scmdyn.learning.pairs.equations import FORECASTS
from scmdyn.learning.pairs.hopping import hopped
from scmdyn.learning.pairs.variables import Scores
from scmdyn.learning.pairs.windows import Windows

_FIRST_BATCH = 200  # windows
_SLOW, _STALLED = 0.1, 0.005  # the most that a step changes a term of the loss by
_SHARPEST = 0.01
_PATIENCE = 5
_TIE = 1.02  # held-out windows may hold no impact, so a tie goes to the later step


class Trainer:
    """Iterating it trains. Between steps, `best` are the scores to keep.

    The share `validation` of the windows is held out, to choose those scores and to stop early.
    """

    def __init__(
        self,
        residuals: Residuals,
        windows: Windows,
        start: Scores,
        validation: float,
        rng: np.random.Generator,
    ) -> None:
        shuffled = windows[rng.permutation(len(windows))]
        held = int(validation * len(windows))
        self._validation = Objective(residuals, shuffled[:held]) if held else None
        self._residuals, self._windows = residuals, shuffled[held:]
        self._descent = Descent(start, rng)
        self.best = start
        #: The curvature at or near `best`, once a step has been taken.
        self.curvature: Curvature | None = None
        #: The mean absolute error of the forecasts at `best`, as a share of the motion's size.
        self.error = np.inf
        self._least, self._waited = np.inf, 0

    def __iter__(self) -> Iterator[float]:
        descent, everything = self._descent, len(self._windows)
        # While the loss falls fast a few windows show the way, unless each pair has unknowns.
        objective, terms = self._on(everything if descent.scores.own.size else _FIRST_BATCH)
        searched = 0  # the size of the batch on which hops last found nothing
        while np.isfinite(terms).all() and self._waited < _PATIENCE:
            curvature = descent.curvature(objective, terms)
            before, terms = terms, descent.advance(objective, terms, curvature)
            self._judge(terms, curvature)
            yield self.error
            gain = np.abs(1 - terms / before).max()
            if gain < _SLOW and searched < objective.size:
                if found := hopped(objective, descent.scores, terms):
                    descent.scores, terms = found
                    continue
                searched = objective.size
            if gain < _SLOW and descent.rounding > _SHARPEST:
                descent.rounding /= 10**0.5
            if (gain < _SLOW or self._waited > 1) and objective.size < everything:
                objective, terms = self._on(2 * objective.size)
            elif gain < _STALLED and descent.rounding < _SHARPEST:
                return

    def misses(self, entries: slice) -> tuple[float, float | None]:
        """`Objective.miss` at `best`, on the training windows and on those held out."""
        miss = Objective(self._residuals, self._windows).miss(self.best, entries)
        return miss, None if self._validation is None else self._validation.miss(self.best, entries)

    def _on(self, count: int) -> tuple[Objective, Array]:
        objective = Objective(self._residuals, self._windows[:count])
        return objective, objective.terms(self._descent.scores)

    def _judge(self, terms: Array, curvature: Curvature) -> None:
        scores = self._descent.scores
        if self._validation is not None:
            terms = self._validation.terms(scores)
        error = float(terms[:FORECASTS].mean())
        self._waited += 1
        if error <= _TIE * self._least or self._validation is None:
            self.best, self.curvature, self.error = scores, curvature, error
            self._least, self._waited = min(error, self._least), 0
