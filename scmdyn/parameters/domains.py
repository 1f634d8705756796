"""The values that each kind of parameter may take."""

from dataclasses import dataclass
from math import inf

import numpy as np

from scmdyn._arrays import Array


@dataclass(frozen=True)
class Domain:
    """An interval, with the words and the example prior that an error gives for it."""

    words: str
    example: str
    low: float = -inf
    high: float = inf
    excludes_low: bool = False
    # A strict domain refuses a prior that allows a value outside it, however unlikely.
    strict: bool = False
    # Data fix sums of lengths (two radii, a radius and a wall) but ratios of most other things.
    is_length: bool = False
    is_flag: bool = False  # whether only its two ends are in it, which stand for false and true

    def holds(self, values: Array) -> Array:
        if self.is_flag:
            return (values == self.low) | (values == self.high)
        above = values > self.low if self.excludes_low else values >= self.low
        return np.isfinite(values) & above & (values <= self.high)


REAL = Domain("finite", "Normal(0, 1)")
PLACE = Domain("finite", "Normal(0, 1)", is_length=True)
MASS = Domain("above zero", "LogNormal(0, 1)", 0.0, excludes_low=True, strict=True)
POSITIVE = Domain("above zero", "LogNormal(0, 1)", 0.0, excludes_low=True)
LENGTH = Domain("above zero", "LogNormal(0, 1)", 0.0, excludes_low=True, is_length=True)
THICKNESS = Domain("zero or more", "LogNormal(0, 1)", 0.0, is_length=True)
NOT_NEGATIVE = Domain("zero or more", "LogNormal(0, 1)", 0.0)
FLAG = Domain("True or False", "Bernoulli(0.5)", 0.0, 1.0, is_flag=True)
SHARE = Domain("between 0 and 1", "Uniform(0, 1)", 0.0, 1.0)
