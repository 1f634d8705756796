"""Which markers keep their distances, and so are on one body."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from scmdyn._arrays import Array

_MOST_FRAMES = 2000  # that are looked at, evenly spread
_EXTREMES = (0.02, 0.98)  # the quantiles that span a distance, so that a few glitches do not
_NOISE_SPAN = 9.0  # sds of a marker's noise. Those quantiles of a distance lie 5.8 apart.
_GIVE = 0.05  # of the way to the nearest marker: what a lens and a soft mount add to that span
_FEWEST_TOGETHER = 3  # frames
_NEVER = 1e6  # the looseness of markers that were not seen together
_SD_PER_MEDIAN = 1.4826  # for the size of a normal error


def sampled(markers: Array) -> Array:
    return markers[:: -(-len(markers) // _MOST_FRAMES)]


def noise_of(markers: Array) -> float:
    """The sd of a coordinate, from third differences. Smooth motion adds little to those."""
    rough = np.abs(np.diff(markers, 3, axis=0))
    rough = rough[np.isfinite(rough)]
    return float(_SD_PER_MEDIAN * np.median(rough) / np.sqrt(20)) if len(rough) else 0.0


def rigid_groups(markers: Array) -> list[list[int]]:
    """By complete linkage, so that every pair in a group keeps its distance."""
    count = markers.shape[1]
    if count == 1:
        return [[0]]
    span, length = np.full((2, count, count), np.inf)
    some = sampled(markers)
    for first, second in zip(*np.triu_indices(count, 1), strict=True):
        distances = np.linalg.norm(some[:, first] - some[:, second], axis=-1)
        distances = distances[np.isfinite(distances)]
        if len(distances) >= _FEWEST_TOGETHER:
            low, high = np.quantile(distances, _EXTREMES)
            span[first, second] = span[second, first] = high - low
            length[first, second] = length[second, first] = high
    nearest = length.min(axis=1)
    size = np.nan_to_num(np.minimum.outer(nearest, nearest), posinf=0)
    allowed = _GIVE * size + _NOISE_SPAN * np.minimum(noise_of(markers), _GIVE * size)
    looseness = np.minimum(span / np.maximum(allowed, np.finfo(float).eps * length.min()), _NEVER)
    tree = linkage(squareform(np.nan_to_num(looseness, nan=_NEVER), checks=False), "complete")
    labels = fcluster(tree, 1.0, "distance")
    return [np.flatnonzero(labels == label).tolist() for label in dict.fromkeys(labels)]
