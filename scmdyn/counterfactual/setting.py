"""A world at one moment, and a change to it."""

from collections.abc import Callable
from typing import NamedTuple

from scmdyn._arrays import Array
from scmdyn.graph.scene import Scene


class Setting(NamedTuple):
    """The scene as it stands, with `values[draw, column]` and `state[draw, body, :]`."""

    scene: Scene
    values: Array
    state: Array


class Act(NamedTuple):
    """An intervention at `time`, as a function of the setting and the frame before it."""

    time: float
    change: Callable[[Setting, int], Setting]
