"""How numbers are shown to users, in messages, reprs and titles."""

from __future__ import annotations

import numpy as np

# A microsecond is the finest step that a Unix time still holds in a float64.
_DECIMALS = 6


def moment(time: float) -> str:
    """A time on the user's clock, with the same decimals wherever that clock starts.

    >>> moment(0.1 + 0.2), moment(1.7e9 + 0.25), moment(2.0)
    ('0.3', '1700000000.25', '2')
    """
    # Adding zero turns -0.0 into 0.0.
    return np.format_float_positional(round(float(time), _DECIMALS) + 0.0, trim="-")
