"""The smallest change that would have made an event happen."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from scmdyn._arguments import checked_count
from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn._fates import warn_of_failures
from scmdyn._outcome import Outcome, evaluated
from scmdyn._text import described
from scmdyn.questions.events import numbers
from scmdyn.questions.trials import one_run, thinned, tried
from scmdyn.questions.variables import Variable, Vary, call_of, chosen
from scmdyn.world import World

_REACH = 4.0  # steps to either side, for a variable with no range
_ROUNDS = 4  # after the first success; without one there are as many more, twice as large
_LOCAL = 0.4  # the share of a round's candidates that lie around the best so far
# A round weeds its candidates on few draws, then on more: (draws, candidates that go on).
_HEATS = ((4, 10), (32, 2))
_FINAL = 250  # draws
_AGAINST = "The others count against the event."


@dataclass(frozen=True, eq=False, repr=False)
class Proposal(Mapping[str, Any]):
    """What `what_would_it_take` returns: arguments for `world.do(**proposal)`.

    `probability` is the event's after the change, and `size` the change's length in steps. If
    none was `found`, the proposal is false, `do` refuses it, and both describe the best try.
    """

    found: bool
    probability: float
    size: float
    _call: Mapping[str, Any]

    def __bool__(self) -> bool:
        return self.found

    def __getitem__(self, name: str) -> Any:
        return self._arguments[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arguments)

    def __len__(self) -> int:
        return len(self._arguments)

    def __repr__(self) -> str:
        words = described([self._call]) if self._call else "no change"
        lead = "" if self.found else "none found; the best try was "
        return f"Proposal({lead}{words}, with probability {self.probability:.2f})"

    @property
    def _arguments(self) -> Mapping[str, Any]:
        if not self.found:
            raise InputError(
                f"No change was found: the best reached a probability of {self.probability:.2f}. "
                "Vary more variables, widen their ranges, or raise tries=."
            )
        return self._call


def what_would_it_take(
    world: World,
    event: Outcome,
    vary: Vary,
    *,
    probability: float = 0.8,
    tries: int = 64,
    time: ArrayLike | None = None,
    episode: Hashable | None = None,
) -> Proposal:
    """The smallest change found to the variables in `vary` that gives the event that probability.

    >>> change = sd.what_would_it_take(world, sd.outcomes.touches(1, 2), vary="velocity[0]")
    >>> world.do(**change).predict().plot()

    The search is random, and follows the seed of `abduct`. Each of its rounds has `tries`
    candidates; a narrow target or many variables need more. A draw that cannot be integrated
    counts against the event.
    """
    probability = float(numbers("probability", probability, ()))
    if not 0 < probability <= 1:
        raise InputError(f"probability must be above 0 and at most 1, not {probability!r}.")
    world, tries = one_run(world, episode), checked_count("tries", tries)
    search = _Search(world, event, chosen(world, vary), probability, time)
    factual = world._forecast(time).draws
    as_it_is = float(evaluated(event, factual, event=True).fillna(0).mean())
    warn_of_failures(factual, _AGAINST, stacklevel=2)
    if as_it_is >= probability:
        return Proposal(True, as_it_is, 0.0, {})
    passed, best = search.run(tries)
    closest = Proposal(False, as_it_is, 0.0, {})
    for steps in passed[::-1] or best:
        share = float(search.shares(steps[None], len(world._draws[0]))[0])
        size = float(np.linalg.norm(steps))
        if share > closest.probability:
            closest = Proposal(share >= probability, share, size, search.call(steps))
        if closest:
            break
    if closest._call:
        warn_of_failures(world.do(**closest._call)._forecast(time).draws, _AGAINST, stacklevel=2)
    return closest


@dataclass
class _Search:
    """A candidate is a row of steps, one for each variable. Its size is that row's length."""

    world: World
    event: Outcome
    variables: Sequence[Variable]
    wanted: float
    time: ArrayLike | None

    def call(self, steps: Array) -> dict[str, Any]:
        pairs = zip(self.variables, steps, strict=True)
        return call_of((each, each.change(each.value(step))) for each, step in pairs if step)

    def shares(self, candidates: Array, draws: int) -> Array:
        calls = [self.call(steps) for steps in candidates]
        happens = tried(thinned(self.world, draws), calls, self.event, self.time).outcomes
        return np.nan_to_num(happens).mean(axis=1)

    def run(self, tries: int) -> tuple[list[Array], list[Array]]:
        """The candidates that passed, each smaller than the last, and the best failure if any."""
        rng = np.random.default_rng(self.world._next_seed)
        passed: list[Array] = []
        best, highest, refined = list[Array](), 0.0, 0
        for done in range(2 * _ROUNDS):
            count = tries * (1 if passed or done < _ROUNDS else 2)
            candidates = self._candidates(rng, count, passed[-1:], best, 0.3 * 0.6**refined)
            for draws, places in _HEATS:
                candidates = self._leaders(candidates, draws, places, bool(passed))
            shares = self.shares(candidates, _FINAL)
            # The smallest that passes is apt to have been lucky, so it needs a standard error more.
            sure = shares - np.sqrt(shares * (1 - shares) / _FINAL) >= self.wanted
            if sure.any():
                passed.append(min(candidates[sure], key=lambda steps: steps @ steps))
            elif shares.max(initial=0.0) > highest:
                best, highest = [candidates[shares.argmax()]], shares.max()
            if (refined := refined + bool(passed)) == _ROUNDS:
                break
        return passed, best

    def _leaders(self, candidates: Array, draws: int, places: int, strict: bool) -> Array:
        """The smallest of those that look good enough, and unless `strict` the next best."""
        shares = self.shares(candidates, draws)
        lacking = np.maximum(self.wanted - shares, 0.0)
        order = np.lexsort((np.linalg.norm(candidates, axis=1), lacking))
        hopeful = (shares > 0) & (lacking <= (0.5 / np.sqrt(draws) if strict else 1.0))
        return candidates[order[hopeful[order]][:places]]

    def _candidates(
        self,
        rng: np.random.Generator,
        count: int,
        passed: list[Array],
        best: list[Array],
        blur: float,
    ) -> Array:
        """Changes of every size up to that of the one that `passed`, many of them near it."""
        low, high = np.transpose([self._bounds(each) for each in self.variables])
        points, nearest = rng.uniform(low, high, (count, len(low))), np.clip(0.0, low, high)
        limit = np.linalg.norm(passed[0]) if passed else np.inf
        lengths = np.maximum(np.linalg.norm(points - nearest, axis=1, keepdims=True), 1e-12)
        if passed:
            shrink = limit * np.sqrt(rng.random((count, 1))) / lengths
        else:  # in many dimensions, a uniform point is hardly ever a small change
            shrink = np.minimum(2 * rng.random((count, 1)), 1.0)
        points = nearest + (points - nearest) * shrink
        for centre in (passed or best)[:1]:
            local, size = int(_LOCAL * count), np.linalg.norm(centre)
            around = centre + blur * size * rng.standard_normal((local, len(low))) / len(low) ** 0.5
            if passed:
                smaller = size * (1 - blur * rng.random((local, 1)))
                around *= smaller / np.linalg.norm(around, axis=1, keepdims=True)
            points[:local] = around
        points = np.unique(np.clip(points, low, high), axis=0)
        return points[np.linalg.norm(points, axis=1) < limit]

    @staticmethod
    def _bounds(variable: Variable) -> Array:
        ends = variable.limits or variable.value(np.array([-_REACH, _REACH]))
        return variable.steps(np.array(ends))
