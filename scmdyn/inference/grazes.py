"""Other explanations of a fit: a near miss that was a touch, or a touch that was a near miss.

Descent cannot find these, since a contact that does not happen has no gradient.
"""

import numpy as np

from scmdyn.inference.descent import Fit, descend
from scmdyn.inference.paths import travel, width_of
from scmdyn.inference.policy import Point, linearise_stage, solve
from scmdyn.inference.stages import Chain

_SCOUTS = 128
_WIDEST = 5.0  # the scouts' spread, in posterior sd
_CONSIDERED = 16
_WORTH_TRYING = 8.0  # the most that an explanation may be forecast to add to the cost


def rivals(chain: Chain, fit: Fit, rng: np.random.Generator, most: int) -> list[Fit]:
    """Up to `most` modes that differ from `fit` in a contact, cheapest first."""
    linear, spliced = list(fit.policy.linear), []
    for index, point in _flips(chain, fit, rng)[:_CONSIDERED]:
        after = linear[index + 1].point.vector if index + 1 < len(linear) else None
        changed = [*linear[:index], linearise_stage(chain, fit.stages[index], point, after, fit.sds)]
        gap = np.zeros_like(linear[index - 1].transition)
        gap[:-1, -1] = linear[index].point.vector - point.vector
        changed[-2] = changed[-2]._replace(transition=changed[-2].transition + gap)
        spliced.append(solve(changed + linear[index + 1 :], fit.policy.sds))
    spliced.sort(key=lambda policy: policy.least_cost[0])
    found = []
    for policy in spliced[:most]:
        if policy.least_cost[0] < fit.cost + _WORTH_TRYING:
            start = Fit(fit.stages, policy, np.full(len(linear), np.inf))
            found.append(descend(chain, start, steps=6))
    distinct = [rival for rival in found if not np.array_equal(rival.contacts, fit.contacts)]
    return sorted(distinct, key=lambda rival: rival.cost)


def _flips(chain: Chain, fit: Fit, rng: np.random.Generator) -> list[tuple[int, Point]]:
    """Points at which a stage has one impact more or fewer than the fit has, nearest first."""
    spread = np.linspace(1.0, _WIDEST, _SCOUTS)[:, None]
    normals = spread * rng.standard_normal((_SCOUTS, width_of(fit.stages)))
    limit = fit.cost + _WIDEST**2 * width_of(fit.stages)
    scouts = travel(chain, fit.stages, fit.policy, normals, limit=limit)
    ahead = np.zeros((_SCOUTS, len(fit.stages) + 2, len(chain.jolts)), int)
    for index, (hits, stage) in enumerate(zip(scouts.hits, fit.policy.linear, strict=True)):
        if hits is not None:
            ahead[:, index + 1] = hits - stage.hits
    own = ahead[:, 1:-1]
    flipped = (own != 0) & (ahead[:, :-2] != -own) & (ahead[:, 2:] != -own)  # not merely moved
    flipped &= np.isfinite(scouts.costs.T.cumsum(axis=1))[..., None]
    found: dict[tuple[int, bytes], tuple[int, Point]] = {}
    for draw, index in np.argwhere(flipped.any(axis=2) & (flipped == (own != 0)).all(axis=2)):
        point = Point(scouts.vectors[index][draw], scouts.controls[index][draw])
        found.setdefault((index, own[draw, index].tobytes()), (index, point))
    return list(found.values())
