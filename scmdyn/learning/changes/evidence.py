"""The probability that each mechanism is the one that changed.

One fit lets every mechanism shift, and gives a Gaussian likelihood for all the shifts. Under it,
the evidence for any narrower account has a closed form (Bayesian model reduction). The fit then
moves to the best account, where the likelihood is taken again and the residuals are checked.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy.special import logsumexp, softmax
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn.graph.scene import Scene
from scmdyn.learning.changes.mechanisms import NONE, UNEXPLAINED, Mechanism, Rule
from scmdyn.learning.changes.shifts import Shifts
from scmdyn.learning.descent import MOSTLY, Descent
from scmdyn.learning.windows import stretches_of
from scmdyn.model.run import Run

_NONE, _ONE, _TWO, _ALL = 0.5, 0.4, 0.05, 0.05  # the prior probability that so many changed
_LEADERS = 5  # every pair that is weighed holds one of the best few
_TESTED = 1.0  # the least precision about a change, in units of its prior's
_ROUNDS = 3
_WORSE = 1.2  # a body's error in a window, over what the noise or the earlier fit leaves
_MOST_POOR = 0.25  # of a body's windows


@dataclass(frozen=True)
class Verdict:
    """`steps` holds each tested mechanism's likeliest change, were it the one that changed.

    `misfit` is set if even the best account leaves errors: their size over the expected one.
    """

    probabilities: Mapping[str, float]
    steps: Mapping[str, Array]
    untested: tuple[str, ...]
    misfit: float | None = None

    @property
    def best(self) -> str:
        return max(self.probabilities, key=self.probabilities.__getitem__)


def verdict_on(
    scene: Scene,
    runs: Sequence[Run],
    pooled: Array,
    mechanisms: Sequence[Mechanism],
    *,
    tolerance: float,
    usual_error: float,
    window: float | None,
    rng: np.random.Generator,
) -> Verdict:
    """Undeclared forces are dear to weigh, so they wait until nothing else explains the runs."""
    stretches = stretches_of(runs, 0.0, rng)
    if not stretches:
        raise InputError("No bodies stay present for three frames on end. Give longer runs.")

    def weighed(chosen: Sequence[Mechanism]) -> Verdict:
        problem = Shifts(scene, stretches, pooled, chosen, tolerance, rng)
        descent = Descent(problem, stretches, rng, progress)
        descent.lengthen(window)
        verdict, tried = _Accounts(problem, descent).verdict(), set[str]()
        while verdict.best not in (UNEXPLAINED, *tried) and len(tried) < _ROUNDS:
            tried.add(verdict.best)
            loading = problem.loadings.get(verdict.best, problem.null[:, :0])
            descent.settle(1 / np.diag(problem.null + loading @ loading.T))
            verdict = _Accounts(problem, descent).verdict()
        if (misfit := _misfit(problem, descent, usual_error)) is None:
            return verdict
        certain = dict.fromkeys(verdict.probabilities, 0.0) | {UNEXPLAINED: 1.0}
        return replace(verdict, probabilities=certain, misfit=misfit)

    declared = [each for each in mechanisms if not isinstance(each, Rule) or each.part is not None]
    bar = tqdm(desc="what changed", unit="step", disable=None, leave=False)
    with threadpool_limits(1, "blas"), bar as progress:
        verdict = weighed(declared or mechanisms)
        if verdict.best == UNEXPLAINED and 0 < len(declared) < len(mechanisms):
            verdict = weighed(mechanisms)
    return verdict


class _Accounts:
    """The log likelihood of a change m is slope·m − m·curvature·m / 2, with the null summed out."""

    def __init__(self, problem: Shifts, descent: Descent) -> None:
        curvature, slope = descent.likelihood()
        both = np.column_stack([curvature, slope])
        both = np.linalg.solve(np.eye(len(slope)) + curvature @ problem.null, both)
        self._curvature, self._slope = (both[:, :-1] + both[:, :-1].T) / 2, both[:, -1]
        self._loadings = problem.loadings

    def verdict(self) -> Verdict:
        tested = [
            label
            for label, loading in self._loadings.items()
            if np.trace(loading.T @ self._curvature @ loading) > _TESTED
        ]
        untested = tuple(label for label in self._loadings if label not in tested)
        if not tested:
            return Verdict({NONE: 1.0, UNEXPLAINED: 0.0}, {}, untested)
        singles = {label: self._evidence([label]) for label in tested}
        leaders = sorted(tested, key=lambda label: -singles[label][0])[:_LEADERS]
        pairs = sorted({tuple(sorted(two)) for two in product(leaders, tested) if two[0] != two[1]})
        several = -np.inf
        if pairs:
            by_two = logsumexp([self._evidence(pair)[0] for pair in pairs])
            by_two += np.log(2 * _TWO / (len(tested) * (len(tested) - 1)))
            several = np.logaddexp(by_two, np.log(_ALL) + self._evidence(tested)[0])
        by_one = [np.log(_ONE / len(tested)) + evidence for evidence, _ in singles.values()]
        chances = softmax([np.log(_NONE), several, *by_one]).tolist()
        probabilities = dict(zip([NONE, UNEXPLAINED, *tested], chances, strict=True))
        return Verdict(probabilities, {k: steps for k, (_, steps) in singles.items()}, untested)

    def _evidence(self, labels: Iterable[str]) -> tuple[float, Array]:
        """The log Bayes factor for a change in these over none, and the likeliest such change."""
        loading = np.hstack([self._loadings[label] for label in labels])
        strengths, axes = np.linalg.eigh(loading.T @ self._curvature @ loading)
        strengths, along = 1 + np.maximum(strengths, 0.0), self._slope @ loading @ axes
        evidence = np.sum(along**2 / strengths - np.log(strengths)) / 2
        return float(evidence), axes @ (along / strengths)


def _misfit(problem: Shifts, descent: Descent, usual_error: float) -> float | None:
    """The worst body's error over the expected one, if too many of its windows are poor."""
    errors, counts = descent.errors_of_bodies()
    relative = errors / max(problem.noise[0], usual_error)
    poor = relative > _WORSE * (1 + 2 / np.sqrt(2 * np.maximum(counts, 1)))
    # One window can be lost to a graze that the fit did not find.
    shares = (poor.sum(axis=0) - 1) / np.maximum((counts > 0).sum(axis=0), 1)
    worst = shares.argmax()
    if shares[worst] <= _MOST_POOR and descent.lost() <= MOSTLY:
        return None
    return float(np.median(relative[poor[:, worst], worst] if poor[:, worst].any() else relative))
