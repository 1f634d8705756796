"""The fitting problem in which every mechanism may shift, each along a few directions."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from scmdyn._arrays import Array
from scmdyn.graph.learned import trained, with_training
from scmdyn.graph.prior import Prior
from scmdyn.graph.quantiles import SCORES
from scmdyn.graph.scene import Scene
from scmdyn.learning.changes.mechanisms import STEP, Mechanism, Rule, Setting, moved
from scmdyn.learning.changes.rebuilding import with_own_networks
from scmdyn.learning.laws import Law
from scmdyn.learning.misfit import Problem
from scmdyn.learning.networks import prior_spread
from scmdyn.learning.unknowns import Unknowns
from scmdyn.learning.windows import Stretch, Windows
from scmdyn.physics.neural import OUTPUT, POWER, Network

_DIRECTIONS = 20  # in which a law may change
_POINTS = 256
_SLACK = 0.05  # a share may pass 1 by this much, so that the cost is smooth there


class Shifts(Problem):
    """The shared values are the pooled variables, and then the shifts, in steps.

    `loadings[label][shared value, direction]` says how a mechanism's change moves them. `null` is
    their covariance if nothing changed: the unknowns' priors, the networks' own uncertainty, and
    a relative `tolerance` on everything.
    """

    def __init__(
        self,
        scene: Scene,
        stretches: Sequence[Stretch],
        pooled: Array,
        mechanisms: Sequence[Mechanism],
        tolerance: float,
        rng: np.random.Generator,
    ) -> None:
        runs, prior = list({id(s.run): s.run for s in stretches}.values()), Prior(scene)
        sites = {site for site, at in prior.sites.items() if pooled[at].any()}
        settings = {c: m for m in mechanisms if isinstance(m, Setting) for c in m.columns.flat}
        self._columns = np.array(list(settings), np.intp)
        self._relative = np.array([each.relative for each in settings.values()], bool)
        self._unit = np.array([each.unit for each in settings.values()])
        domains = [scene.parameters[each.name].domain for each in settings.values()]
        self._low = np.array([d.low for d in domains]) + 1e-3 * self._unit
        self._high = np.array([d.high for d in domains]) + _SLACK

        rules = [each for each in mechanisms if isinstance(each, Rule)]
        spots = list(dict.fromkeys((rule.part, place) for rule in rules for place in rule.places))
        singles = [Rule("", part, (place,)) for part, place in spots]
        split, networks = with_own_networks(scene, singles, runs, rng)
        self._bases, doubts, origins = dict[Network, Array](), [], []
        found: dict[object, tuple[Array, Array]] = {}
        for (part, _), network in zip(spots, networks, strict=True):
            # The copies of one network share its directions, so that they can change as one.
            source = next(
                (n for n in scene.networks if (n.part, n.kind) == (part, network.kind)), None
            )
            origins.append(source or network)
            if origins[-1] not in found:
                law = Law(scene, source) if source else Law(split, network)
                found[origins[-1]] = _directions(law, stretches, source is None, rng)
            self._bases[network], doubt = found[origins[-1]]
            doubts.append(doubt)
        if split.training is not None:
            split = with_training(
                split, replace(split.training, deviations=0 * split.training.deviations)
            )

        count = len(settings) + sum(map(len, doubts))
        pool = np.array([u.site in sites for u in split.unknowns for _ in u.table], bool)
        unknowns = Unknowns(split, pool, {f"shift {i}": SCORES for i in range(count)})
        super().__init__(unknowns, runs, split.networks)

        self._first = unknowns.count - count
        ends = self._first + len(settings) + np.cumsum([0, *map(len, doubts)])
        self._at = [np.arange(*pair) for pair in pairwise(ends)]
        identity, index = np.eye(unknowns.count), {c: i for i, c in enumerate(settings)}
        self.loadings: dict[str, Array] = {}
        for each in mechanisms:
            if isinstance(each, Setting):
                places = [self._first + np.array([index[c] for c in row]) for row in each.columns]
            else:
                places = [self._at[spots.index((each.part, place))] for place in each.places]
            self.loadings[each.label] = np.sum([identity[:, at] for at in places], axis=0)
        variance = np.where(np.arange(len(identity)) < self._first, 1.0, (tolerance / STEP) ** 2)
        self.null = np.diag(variance)
        for at, origin, doubt in zip(self._at, origins, doubts, strict=True):
            for other, twin in zip(self._at, origins, strict=True):
                if twin == origin:
                    self.null[at, other] += doubt**2

    def values(self, windows: Windows, unknowns: Array) -> Array:
        values, first = super().values(windows, unknowns), len(self.unknowns.prior)
        steps = unknowns[..., first : first + len(self._columns)]
        shifted = moved(values[..., self._columns], steps, self._relative, self._unit)
        values[..., self._columns] = shifted.clip(
            np.where(self._relative, 0.0, self._low), self._high
        )
        return values

    def weights(self, shared: Array) -> Array:
        weights = super().weights(shared)
        for (network, basis), at in zip(self._bases.items(), self._at, strict=True):
            weights[..., network.rows, :] += np.tensordot(shared[..., at], basis, 1)
        return weights


def _directions(
    law: Law, stretches: Sequence[Stretch], new: bool, rng: np.random.Generator
) -> tuple[Array, Array]:
    """`[direction, row, unit]`: a step in the last layer. Also the law's own doubt along each.

    They are the smoothest functions on the inputs that these runs show, and the law itself.
    """
    training, rows = trained(law.scene), law.network.rows
    weights, inputs = training.weights[rows], law.met(stretches, _POINTS, rng)[0]
    if not len(inputs):
        return np.zeros((0, *weights.shape)), np.zeros(0)
    spread = np.zeros(weights.shape)
    spread[OUTPUT:POWER] = prior_spread(law.scene)[rows][OUTPUT:POWER]
    outputs = [at for name, at in law.outputs.items() if name != "motion"]
    slopes = law.slopes(weights, inputs, spread)[spread > 0][..., outputs]
    slopes = slopes.reshape(len(slopes), -1) / np.sqrt(slopes[0].size)
    size = law.size if new else np.sqrt(np.mean(law(weights, inputs)[:, outputs] ** 2))
    size = max(size, 0.01 * law.size)
    ways, strengths, shapes = np.linalg.svd(slopes, full_matrices=False)
    count = min(_DIRECTIONS, int(np.sum(strengths > 1e-4 * strengths[0])))
    ways, strengths, shapes = ways[:, :count], strengths[:count], shapes[:count]
    members = training.deviations[:, rows][:, spread > 0] / spread[spread > 0]
    doubt = np.linalg.norm(members @ slopes @ shapes.T, axis=0)
    steps = np.hypot(STEP * size * strengths / np.linalg.norm(strengths), doubt)
    basis = np.zeros((count, *weights.shape))
    basis[:, spread > 0] = (ways * steps / strengths).T * spread[spread > 0]
    if new or law.network.kind == "contact":
        return basis, doubt / steps
    return np.append(basis, [STEP * weights * (spread > 0)], axis=0), np.append(doubt / steps, 0.0)
