"""The work that may go into explaining some runs. It is counted, so a seed fixes the answer."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from scmdyn.model.run import Run

# Rollouts. The search of a usual stretch takes 25, and that of a real billiard shot about 100.
_FOR_A_RUN, _FOR_A_STRETCH = 600, 140
_FEWEST_STRETCHES = 10  # a shorter run is no easier
_BODIES = 5  # those of a stretch at that rate. More are searched a few at a time.

Result = TypeVar("Result")


class _Overdrawn(Exception):
    pass


class Budget:
    """A count of rollouts, each of one stretch for a batch of draws, that all stages draw on.

    An answer needs one pass through the data, and that is always finished. Whatever could only
    improve on it is an `attempt`, which is dropped when the budget runs out.
    """

    def __init__(self, runs: Sequence[Run]) -> None:
        self._left = sum(map(_allowance, runs))
        self._attempts = 0  # those that are under way

    @property
    def spent(self) -> bool:
        return self._left <= 0

    def charge(self) -> None:
        """For one rollout."""
        if self._attempts and self.spent:
            raise _Overdrawn
        self._left -= 1

    def attempt(self, work: Callable[[], Result]) -> Result | None:
        """What `work` gives, or None if it cannot be paid for."""
        self._attempts += 1
        try:
            return None if self.spent else work()
        except _Overdrawn:
            return None
        finally:
            self._attempts -= 1


def _allowance(run: Run) -> float:
    if run.drowned:
        return 0.0
    stretches = max(len(run.knots) - 1, _FEWEST_STRETCHES)
    return _FOR_A_RUN + _FOR_A_STRETCH * stretches * max(len(run.scene.tangible) / _BODIES, 1.0)
