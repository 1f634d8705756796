"""`save` and `load`."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from scmdyn._errors import InputError
from scmdyn.baselines.forecasters import CoPhyNet, TransCoPhy
from scmdyn.forecast import Forecast
from scmdyn.io.saved import container, kinds
from scmdyn.io.saved.values import Reader, Unheard, Writer
from scmdyn.io.video.derenderer import Derenderer
from scmdyn.scm import SCM
from scmdyn.world import World

_KINDS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "SCM": (SCM, kinds.scm_record, kinds.scm_from),
    "World": (World, kinds.world_record, kinds.world_from),
    "Forecast": (Forecast, kinds.forecast_record, kinds.forecast_from),
    "CoPhyNet": (CoPhyNet, CoPhyNet._stored, lambda record: CoPhyNet._restored(**record)),
    "TransCoPhy": (TransCoPhy, TransCoPhy._stored, lambda record: TransCoPhy._restored(**record)),
    "Derenderer": (Derenderer, Derenderer._stored, lambda record: Derenderer._restored(**record)),
}
# What reading raises when the description is not laid out as the format says.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


def save(thing: object, path: str | os.PathLike[str]) -> None:
    file, writer = container.checked_path(path), Writer()
    kind = next(name for name, entry in _KINDS.items() if isinstance(thing, entry[0]))
    content = {name: writer(value, name) for name, value in _KINDS[kind][1](thing).items()}
    description = {"kind": kind, "functions": list(writer.functions), "objects": writer.objects}
    container.write(file, description | {"content": content}, writer.arrays)


def load(
    path: str | os.PathLike[str], *, functions: Mapping[str, Callable[..., Any]] | None = None
) -> Any:
    """Whatever `save` wrote, such as an `SCM` or a `World`. It gives the same draws for a seed.

    A file holds no code. `functions` gives the function of each `Force` by its name, which the
    error lists if one is missing. A forecast needs none.

    >>> world = load("world.scmdyn", functions={"wind": wind})
    """
    file, given = container.checked_path(path), {} if functions is None else functions
    if not isinstance(given, Mapping) or not all(map(callable, given.values())):
        raise InputError(f'functions must be a dict such as {{"wind": wind}}, not {functions!r}.')
    description, arrays = container.read(file)
    try:
        if (kind := description["kind"]) not in _KINDS:
            raise Unheard(f"a {kind!r}")
        missing = [name for name in description["functions"] if name not in given]
        if kind == "Forecast" or not missing:
            every = dict[str, Any](given) | {name: _StandIn(name) for name in missing}
            reader = Reader(arrays, description["objects"], every)
            return _KINDS[kind][2](reader(description["content"]))
    except Unheard as error:
        raise InputError(
            f"{file} holds {error}, which this release does not know. It may be from a newer "
            "scmdyn. Upgrade scmdyn."
        ) from error
    except _MALFORMED as error:
        raise container.damaged(file, f"{type(error).__name__}: {error}") from error
    wanted = ", ".join(f"{name!r}: ..." for name in description["functions"])
    raise InputError(
        f"{file} holds a Force, whose function is not stored, and {missing[0]!r} was not given. "
        f"Pass each by name: sd.load(path, functions={{{wanted}}})."
    )


class _StandIn:
    """Holds a function's name for a forecast, which moves nothing."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, *_: Any, **__: Any) -> None:
        raise InputError(f"Load the file with functions={{{self.__name__!r}: ...}} to use it.")
