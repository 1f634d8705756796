"""Opens whatever a `save` method wrote."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from scmdyn._errors import InputError
from scmdyn.baselines.forecasters import CoPhyNet, TransCoPhy
from scmdyn.forecast import Forecast
from scmdyn.io.video.derenderer import Derenderer
from scmdyn.saving.files import restored
from scmdyn.scm import SCM
from scmdyn.world import World

_MAKERS: dict[str, Callable[..., Any]] = {
    "SCM": SCM._restored,
    "World": World._restored,
    "Forecast": Forecast._restored,
    "CoPhyNet": lambda record: CoPhyNet._restored(**record),
    "TransCoPhy": lambda record: TransCoPhy._restored(**record),
    "Derenderer": lambda record: Derenderer._restored(**record),
}


def load(
    path: str | os.PathLike[str], *, functions: Mapping[str, Callable[..., Any]] | None = None
) -> Any:
    """Whatever `save` wrote, such as an `SCM` or a `World`. It gives the same draws for a seed.

    A file holds no code. `functions` gives that of each `Force`, rate and `Computed` by its name,
    which the error lists if one is missing. A copy of it gets the saved weights, and must then give
    the values that the saved one gave. A forecast needs no functions.

    >>> world = sd.load("world.scmdyn", functions={"wind": wind})
    """
    given = {} if functions is None else functions
    if not isinstance(given, Mapping) or not all(map(callable, given.values())):
        raise InputError(f'functions must be a dict such as {{"wind": wind}}, not {functions!r}.')
    return restored(path, _MAKERS, given)
