"""Leaves false minima by trying each unknown in other parts of its prior.

Under step timing, sliding adds to a rebound. So a friction that rose while the restitution was
still too low can settle at its upper bound, with a ridge between it and the truth.
"""

import numpy as np

from scmdyn._arrays import Array
from scmdyn.learning.modes import hops
from scmdyn.learning.pairs.descent import Objective
from scmdyn.learning.pairs.variables import Scores

_WORST = 12  # windows, on which every hop is tried
_PROMISING = 0.95  # of their error. A hop that leaves less is tried on all windows


def hopped(objective: Objective, scores: Scores, terms: Array) -> tuple[Scores, Array] | None:
    """Better scores and their terms, or None if no hop of a single unknown helps."""
    count = scores.declared
    if not count:
        return None
    tried, worst = hops(scores.common, count), objective.worst(scores, _WORST)
    errors = worst.errors_under(scores, np.vstack([scores.common, *tried]))
    left = np.nan_to_num(errors[1:], nan=np.inf).reshape(count, -1)
    found = None
    for unknown in np.argsort(left.min(axis=1), kind="stable"):
        if not left[unknown].min() < _PROMISING * errors[0]:
            break
        common = scores.common.copy()
        common[unknown] = tried[unknown, left[unknown].argmin(), unknown]
        trial = scores._replace(common=common)
        trial_terms = objective.terms(trial)
        if objective.value(trial, trial_terms) < objective.value(scores, terms):
            scores, terms = found = trial, trial_terms
    return found
