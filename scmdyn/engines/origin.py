"""Where an engine counts space from, so that a far scene loses no digits to its place."""

import numpy as np

from scmdyn._arrays import Array
from scmdyn.engines.interface import FAR


def local_origin(position: Array, radius: Array) -> Array:
    """`[draw, axis]`, for `position[draw, body, axis]` and a typical `radius[draw]`.

    Where all bodies lie far to one side of zero it is the nearest one's coordinate, and elsewhere
    zero. So it is never further from a body than zero is. NaN is passed over.
    """
    low = np.fmin.reduce(position, axis=1, initial=np.inf)
    high = np.fmax.reduce(position, axis=1, initial=-np.inf)
    nearest = np.clip(0.0, low, high)
    far = np.isfinite(nearest) & (np.abs(nearest) > FAR * radius[:, None])
    return np.where(far, nearest, 0.0)
