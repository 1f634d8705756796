"""Says why a function cannot be compiled, and at which of its lines."""

import sysconfig
from collections.abc import Iterable
from pathlib import Path
from traceback import FrameSummary

import torch

_MACHINERY = Path(torch.__file__).parent, Path(__file__).parents[2]
_LIBRARIES = sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")


class Untraceable(Exception):
    """A function that has to stay in torch. The message says why, and where."""


class Entangled(Untraceable):
    """A function whose result for one row of a batch depends on the other rows."""


def located(reason: str, frames: Iterable[FrameSummary]) -> str:
    """The reason with the user's innermost line, among `frames` that run from the outermost."""
    outside = [
        frame
        for frame in frames
        if not any(Path(frame.filename).is_relative_to(folder) for folder in _MACHINERY)
    ]
    own = [frame for frame in outside if not frame.filename.startswith(_LIBRARIES)] or outside
    if not own:
        return reason
    place = f"{reason}, at line {own[-1].lineno} of {own[-1].filename}"
    return f"{place}: `{own[-1].line}`" if own[-1].line else place
