"""The error and the warning that users catch."""

from collections.abc import Iterable
from difflib import get_close_matches

_MOST_LISTED = 30


class InputError(ValueError):
    """A mistake in what was passed in. The message names the cause and the cure."""


class InferenceWarning(UserWarning):
    """A reason to doubt an answer."""


def not_among(kind: str, found: object, valid: Iterable[object]) -> InputError:
    """The error for a name that does not exist, listing those that do."""
    names = [repr(name) for name in valid]
    close = get_close_matches(repr(found), names, n=1, cutoff=0.75)
    hint = f" Did you mean {close[0]}?" if close else ""
    listed = ", ".join(names[:_MOST_LISTED]) + (", ..." if len(names) > _MOST_LISTED else "")
    return InputError(f"There is no {kind} {found!r}.{hint} Choose from: {listed or 'none'}.")
