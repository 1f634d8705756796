"""Writes a record to a file, and reads it back."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from scmdyn._errors import InputError
from scmdyn.saving import container
from scmdyn.saving.migrations import upgraded
from scmdyn.saving.values import Reader, Record, Unfitting, Unheard, Writer

# What reading raises when the description is not laid out as the format says.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


def write_record(path: str | os.PathLike[str], kind: str, record: Record) -> None:
    file, writer = container.checked_path(path), Writer()
    content = {name: writer(value, name) for name, value in record.items()}
    description = {"kind": kind, "functions": list(writer.functions), "objects": writer.objects}
    container.write(file, description | {"content": content}, writer.arrays)


def restored(
    path: str | os.PathLike[str],
    makers: Mapping[str, Callable[[Record], Any]],
    functions: Mapping[str, Callable[..., Any]],
) -> Any:
    """What the maker for the file's kind makes of its record, with the user's `functions` in it."""
    file = container.checked_path(path)
    version, description, arrays = container.read(file)
    try:
        if (kind := description["kind"]) not in makers:
            raise Unheard(f"a {kind!r}")
        missing = [name for name in description["functions"] if name not in functions]
        if missing and kind != "Forecast":
            wanted = ", ".join(f"{name!r}: ..." for name in description["functions"])
            raise Unfitting(
                f"Its function is not stored, and {missing[0]!r} was not given. Pass each by name: "
                f"sd.load(path, functions={{{wanted}}})."
            )
        every = dict[str, Any](functions) | {name: _StandIn(name) for name in missing}
        record = Reader(arrays, description["objects"], every)(description["content"])
        return makers[kind](upgraded(kind, record, version))
    except Unfitting as error:
        raise InputError(
            f"{file} holds a Force, a rate or another function of yours. {error}"
        ) from error
    except Unheard as error:
        raise InputError(
            f"{file} holds {error}, which this release does not know. It may be from a newer "
            "scmdyn. Upgrade scmdyn."
        ) from error
    except _MALFORMED as error:
        raise container.damaged(file, f"{type(error).__name__}: {error}") from error


class _StandIn:
    """Holds a function's name for a forecast, which moves nothing."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, *_: Any, **__: Any) -> None:
        raise InputError(f"Load the file with functions={{{self.__name__!r}: ...}} to use it.")
