"""The cost of breaking causal priors, as more residuals for the least squares of `fit`.

CREDO's hinge is kept, but squared so that Gauss–Newton applies, and its weight is not the user's
to tune: it rises until the priors hold.
"""

from collections.abc import Sequence

import numpy as np

from scmdyn._arrays import Array
from scmdyn.learning.effects import Effect, effects_of
from scmdyn.learning.laws import Law
from scmdyn.learning.misfit import Problem
from scmdyn.learning.windows import Stretch

_POINTS = 256
_FIRST, _TIGHTER, _TIGHTEST = 3.0, 3.0, 1e5  # a residual is this times a relative miss
#: A prior holds if its slopes miss by this share of the output's size over the input's spread.
HELD = 0.01
_SLOW, _SETTLED = 0.3, 10.0  # a fall in cost, as a share of the penalty or in itself
_CERTAIN = 0.02  # the sd of one point's relative miss, in the posterior
_FAINT = 0.01  # no output counts as smaller than this share of the network's scale


class Penalty:
    """Slopes run over the points and outputs of every effect in turn."""

    def __init__(
        self, problem: Problem, stretches: Sequence[Stretch], rng: np.random.Generator
    ) -> None:
        self._problem, self.effects = problem, list[Effect]()
        for network in problem.scene.networks:
            if network.part.priors and problem.spread[network.rows].any():
                law = Law(problem.scene, network)
                met = law.met(stretches, _POINTS, rng)
                for prior in network.part.priors:
                    self.effects += effects_of(law, prior, *met, rng)
        self._counts = [len(effect.above) * len(effect.outputs) for effect in self.effects]
        bounds = np.reshape([effect.bounds for effect in self.effects], (-1, 2))
        self.low, self.high = np.repeat(bounds, self._counts, axis=0).T
        self._weights = np.array([_FIRST * each.spread / each.law.size for each in self.effects])
        self._most = _TIGHTEST / _FIRST * self._weights

    def __bool__(self) -> bool:
        return bool(self.effects)

    @property
    def one_sided(self) -> bool:
        """Whether some slopes have room to move."""
        return bool((self.low < self.high).any())

    @property
    def weight(self) -> Array:
        return np.repeat(self._weights, self._counts)

    def slopes(self, shared: Array) -> Array:
        return np.concatenate([np.zeros(0), *(each.ravel() for each in self._each(shared))])

    def cost(self, shared: Array) -> float:
        slopes = self.slopes(shared)
        return float(np.sum((self.weight * (slopes - slopes.clip(self.low, self.high))) ** 2) / 2)

    def by_shared(self, shared: Array) -> Array:
        """`[shared value, slope]`"""
        problem, weights = self._problem, self._problem.weights(shared)
        found = [np.zeros((len(shared), 0))]
        for effect, count in zip(self.effects, self._counts, strict=True):
            rows, every = effect.law.network.rows, np.zeros((*weights.shape, count))
            own = effect.by_weights(weights[rows], problem.spread[rows])
            every[rows] = own.reshape(*own.shape[:2], count)
            found.append(np.pad(every[problem.spread > 0], [(problem.unknowns.count, 0), (0, 0)]))
        return np.concatenate(found, axis=1)

    def misses(self, shared: Array) -> Array:
        """For each effect, the root mean square miss, as `HELD` measures it."""
        pairs = zip(self.effects, self._each(shared), strict=True)
        found = [_rms(slopes - slopes.clip(*effect.bounds)) for effect, slopes in pairs]
        return np.array(found) / self._scales(shared)

    def tighten(self, shared: Array, fall: float) -> None:
        """Weighs the priors that do not hold yet more heavily, once the cost's `fall` is slow.

        A penalty that rises faster than the steps can follow leaves them no room for the data.
        """
        if fall > max(_SLOW * self.cost(shared), _SETTLED):
            return
        loose = (self.misses(shared) > HELD) & (self._weights < self._most)
        self._weights = self._weights * np.where(loose, _TIGHTER, 1.0)

    def clamp(self, shared: Array) -> None:
        """Weighs each prior as the certainty that it is, which would have slowed the steps."""
        self._weights = np.maximum(self._weights, 1 / (_CERTAIN * self._scales(shared)))

    def ranges(self, shared: Array) -> dict[str, tuple[float, float]]:
        """The least and the greatest slope of each effect on each of its outputs."""
        found: dict[str, tuple[float, float]] = {}
        several = len({effect.law.network for effect in self.effects}) > 1
        for effect, slopes in zip(self.effects, self._each(shared), strict=True):
            where = f" ({effect.law.label})" * several
            for output, own in zip(effect.outputs, slopes.T, strict=True):
                found[f"{effect.name} on {output}{where}"] = float(own.min()), float(own.max())
        return found

    def _scales(self, shared: Array) -> Array:
        weights, found = self._problem.weights(shared), []
        for effect in self.effects:
            law = effect.law
            size = max(_rms(law(weights[law.network.rows], effect.above)), _FAINT * law.size)
            found.append(size / effect.spread)
        return np.array(found)

    def _each(self, shared: Array) -> list[Array]:
        weights = self._problem.weights(shared)
        return [effect.slopes(weights[effect.law.network.rows]) for effect in self.effects]


class NearPenalty:
    """The penalty near `shared`, in the `free` values, as a parabola about some slopes' bounds."""

    def __init__(self, penalty: Penalty, shared: Array, free: Array) -> None:
        self._penalty, self._slopes = penalty, penalty.slopes(shared)
        self._by_free = penalty.by_shared(shared)[free]
        self._held = penalty.low == penalty.high
        self._bound = self._slopes.clip(penalty.low, penalty.high)
        self.expect(np.zeros(len(free)))

    def expect(self, step: Array) -> bool:
        """Also holds the slopes that `step` would take out of bounds. Says if there are any."""
        slopes = self._slopes + step @ self._by_free
        bound = slopes.clip(self._penalty.low, self._penalty.high)
        new = (bound != slopes) & ~self._held
        self._held, self._bound = self._held | new, np.where(new, bound, self._bound)
        return bool(new.any())

    @property
    def curvature(self) -> Array:
        weighted = (self._by_free * self._penalty.weight)[:, self._held]
        return weighted @ weighted.T

    def slope(self, shared: Array) -> Array:
        miss = (self._penalty.slopes(shared) - self._bound) * self._held
        return self._by_free @ (self._penalty.weight**2 * miss)


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))
