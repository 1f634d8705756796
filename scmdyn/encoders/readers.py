"""The ways in which runs become evidence."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from scmdyn.encoders import evidence, steps, windows
from scmdyn.encoders.evidence import Evidence
from scmdyn.encoders.novelty import TRAITS, Trait, Traits
from scmdyn.encoders.series import Series
from scmdyn.encoders.states import States
from scmdyn.encoders.tracks import Tracks
from scmdyn.graph.scene import Scene
from scmdyn.model.run import Run
from scmdyn.physics.pivot import Pivot
from scmdyn.physics.wall import Wall


class Reader(NamedTuple):
    """`stacked` makes a batch of runs that share their frames and scene, which the others take."""

    stacked: Callable[[Sequence[Run]], Any]
    batch_size: Callable[[Any, int], int]
    read: Callable[[Any], tuple[Evidence, Traits]]
    features: int  # of a token
    restarts: int
    traits: Sequence[Trait]


READERS = {
    "contacts": Reader(
        Tracks.of, evidence.batch_size, evidence.read, evidence.TOKEN_FEATURES, 1, TRAITS
    ),
    "steps": Reader(
        Series.of, steps.batch_size, steps.read, steps.TOKEN_FEATURES, steps.RESTARTS, steps.TRAITS
    ),
    "windows": Reader(
        States.of, windows.batch_size, windows.read, windows.TOKEN_FEATURES, 1, windows.TRAITS
    ),
}


def reader_for(scene: Scene) -> str:
    """Steps suit smooth equations, and windows any impacts.

    Balls among walls are read off their tracks, in a time that is linear in their number.
    """
    if scene.variables or scene.inputs:
        return "windows" if scene.contacts else "steps"
    plain = scene.rolls or all(isinstance(p.part, Wall | Pivot) for p in scene.fixtures)
    return "contacts" if plain and not scene.cornered else "windows"


def evidence_of(reader: str, runs: Sequence[Run]) -> tuple[Evidence, Traits]:
    return READERS[reader].read(READERS[reader].stacked(runs))
