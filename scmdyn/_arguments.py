"""Checks on the plain arguments that several methods share."""

from numbers import Integral
from typing import Any

import numpy as np

from scmdyn._errors import InputError

#: The most numbers in one result: 4 GB of them.
MOST_NUMBERS = 500_000_000
MOST_BODIES, MOST_EDGES = 1_000, 200_000  # in one graph
MOST_FRAMES, MOST_DRAWS = 10_000_000, 1_000_000


def is_whole(value: Any) -> bool:
    """Whether it is a whole number, zero or more."""
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 0


def checked_flag(name: str, flag: Any, cure: str = "") -> bool:
    if not isinstance(flag, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {flag!r}. {cure}".strip())
    return bool(flag)


def seed_sequence(seed: Any) -> np.random.SeedSequence:
    """Entropy from `seed`, or from the operating system if it is None."""
    if seed is not None and not is_whole(seed):
        raise InputError(f"seed must be a whole number, zero or more, or None, not {seed!r}.")
    return np.random.SeedSequence(None if seed is None else int(seed))


def checked_count(name: str, count: Any) -> int:
    if not is_whole(count) or count < 1:
        raise InputError(f"{name} must be a whole number, 1 or more, not {count!r}.")
    return int(count)


def checked_draws(draws: Any) -> int:
    count = checked_count("draws", draws)
    check_limit(count, MOST_DRAWS, "draws", "Ask for fewer.")
    return count


def check_limit(count: int, most: int, what: str, cure: str) -> None:
    if count > most:
        raise InputError(f"{count:,} {what} are over the limit of {most:,}. {cure}")


def check_bodies(count: int) -> None:
    check_limit(count, MOST_BODIES, "bodies", "Declare only those that affect the answer.")


def check_room(numbers: int, cure: str) -> None:
    """Refuse a result that is too large, before it takes the memory."""
    if numbers > MOST_NUMBERS:
        raise InputError(
            f"The result would hold {numbers:.2g} numbers, over the limit of {MOST_NUMBERS:.0g}. "
            + cure
        )
