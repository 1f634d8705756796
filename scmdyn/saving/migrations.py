"""Brings the record of an earlier version of the format up to date, a version at a time.

All other code reads the current version only.
"""

from scmdyn.saving.container import VERSION
from scmdyn.saving.values import Record


def upgraded(kind: str, record: Record, version: int) -> Record:
    """`kind` names the class that made the record, such as "World"."""
    for old in range(version, VERSION):
        record = _STEPS[old](kind, record)
    return record


def _from_version_1(kind: str, record: Record) -> Record:
    if kind in ("SCM", "World"):
        # It kept neither the weights nor the values of a Force, so the function is taken as given.
        record = record | {"forces": None}
    if kind == "Forecast":
        record = record | {"fates": None}  # which a forecast can tell from its draws
    return record


_STEPS = {1: _from_version_1}
