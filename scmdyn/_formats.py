"""How numbers are shown to users, in messages, reprs and titles."""

from __future__ import annotations

import numpy as np

# A microsecond is the finest step that a Unix time still holds in a float64.
_DECIMALS = 6
_DIGITS, _MOST_DIGITS = 4, 15


def moment(time: float) -> str:
    """A time on the user's clock, with the same decimals wherever that clock starts.

    >>> moment(0.1 + 0.2), moment(1.7e9 + 0.25), moment(2.0)
    ('0.3', '1700000000.25', '2')
    """
    # Adding zero turns -0.0 into 0.0.
    return np.format_float_positional(round(float(time), _DECIMALS) + 0.0, trim="-")


def figure(number: float, *, fine: float = 1e-3) -> str:
    """Four significant digits, or as many more as show a change of `fine` far from zero.

    >>> figure(2 / 3), figure(500_000.2504), figure(1.23456, fine=1e-5)
    ('0.6667', '500000.25', '1.23456')
    """
    number = float(number)
    if not (np.isfinite(number) and number and fine > 0):
        return f"{number:.{_DIGITS}g}"
    needed = 1 + np.floor(np.log10(abs(number))) - np.floor(np.log10(fine))
    return f"{number:.{int(np.clip(needed, _DIGITS, _MOST_DIGITS))}g}"


def percent(share: float) -> str:
    """A whole percentage, which is 0% or 100% only if the share is none or all.

    >>> percent(0.001), percent(0.999), percent(1.0)
    ('1%', '99%', '100%')
    """
    return f"{np.clip(share, 0.01, 0.99) if 0 < share < 1 else share:.0%}"
