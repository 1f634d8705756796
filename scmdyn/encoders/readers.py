"""The two ways in which runs become evidence."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from scmdyn.encoders import evidence, steps
from scmdyn.encoders.evidence import Evidence
from scmdyn.encoders.novelty import TRAITS, Trait, Traits
from scmdyn.encoders.series import Series
from scmdyn.encoders.tracks import Tracks
from scmdyn.graph.scene import Scene
from scmdyn.model.run import Run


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
}


def reader_for(scene: Scene) -> str:
    """Steps serve every part, but a step has no slope towards an impact that it lacks."""
    return "steps" if scene.variables or scene.inputs else "contacts"


def evidence_of(reader: str, runs: Sequence[Run]) -> tuple[Evidence, Traits]:
    return READERS[reader].read(READERS[reader].stacked(runs))
