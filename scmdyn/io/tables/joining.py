"""The tracks of all sections and files, as one run."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from scmdyn._arrays import Array
from scmdyn._errors import InputError, not_among
from scmdyn._formats import moment
from scmdyn.io.arrays import elapsed, trajectory
from scmdyn.io.tables import limits
from scmdyn.io.tables.bodies import RUN
from scmdyn.io.tables.cells import decoded, labels_of
from scmdyn.io.tables.clocks import evened
from scmdyn.io.tables.options import Options
from scmdyn.io.tables.points import picked_run
from scmdyn.io.tables.tracks import Tracks
from scmdyn.io.tables.units import FRAMES

_UNNAMED = ("", "0")  # Kinovea calls the only point of each track 0


def named(
    parts: list[Tracks], label: Hashable | None, unnamed: Hashable, run: str | None, name: str
) -> tuple[list[Tracks], list[Hashable]]:
    """The tracks of one file under their final names, and the labels of all its bodies.

    `label` replaces the name of the file's only body, and `unnamed` stands in for none.
    """
    if not parts:
        raise InputError(f"{name} has a header and no rows. Export the tracks again.")
    parts = [
        replace(part, run=part.title, title="") if re.fullmatch(RUN, part.title, re.I) else part
        for part in parts
    ]
    own = picked_run(list(dict.fromkeys(part.run for part in parts if part.run)), run, name)
    parts = _by_title([part for part in parts if part.run in ("", own)])
    names = list(dict.fromkeys(body for part in parts for body in part.bodies + part.left_out))
    if label is not None and len(names) > 1:
        raise InputError(
            f"{name} has {len(names)} bodies, and a dict of files names one in each. Pass a list "
            "of files, and rename their bodies with bodies=."
        )
    labels = [label] if label is not None else [unnamed] if names == [""] else labels_of(names)
    final = dict(zip(names, map(str, labels), strict=True))
    return [replace(part, bodies=[final[body] for body in part.bodies]) for part in parts], labels


def _by_title(parts: list[Tracks]) -> list[Tracks]:
    """Stacked tables whose columns do not tell their bodies apart go by their titles."""
    if len({part.title for part in parts} - {""}) < 2:
        return parts
    uses = Counter(body for part in parts for body in part.bodies)

    def titled(part: Tracks, body: str) -> str:
        if not part.title or (body not in _UNNAMED and uses[body] < 2):
            return body
        title = decoded(part.title, part.source)
        return title if len(part.bodies + part.left_out) == 1 else f"{title}/{body}"

    return [replace(part, bodies=[titled(part, body) for body in part.bodies]) for part in parts]


def joined(parts: Sequence[Tracks], labels: Sequence[Hashable], options: Options) -> xr.Dataset:
    first, names = parts[0], [str(label) for label in labels]
    for name in (name for name, count in Counter(names).items() if count > 1):
        raise InputError(
            f"Body {name!r} is there twice. Name each file's body, as in "
            'read_tracks({"cue": "a.txt", "red": "b.txt"}), and read separate runs separately.'
        )
    for part in parts:
        if part.facts["file_axes"] != first.facts["file_axes"]:
            raise InputError(
                f"{first.source} has the axes {first.facts['file_axes']} and {part.source} has "
                f"{part.facts['file_axes']}. Pick the same in each with axes=."
            )
    renamed = options.bodies or dict(zip(names, labels, strict=True))
    for name in set(renamed).difference(names):
        raise not_among("body", labels_of([name])[0], labels)

    start = min(part.time[0] for part in parts)
    from_zero = first.from_zero if options.from_zero is None else options.from_zero
    times = [elapsed(part.time, start) if from_zero else part.time for part in parts]
    for index, part in enumerate(parts):
        if options.fps and part.facts["file_time_unit"] != FRAMES:
            times[index] = evened(times[index], 0 if from_zero else start, options.fps, part.source)
    time, variables = times[0], first.variables
    if len(parts) > 1 or first.bodies != list(renamed):
        time, variables = _on_one_clock(parts, times, pd.Index(list(renamed)))
    _check_seen(variables["position"], list(renamed), first.source)
    run = trajectory(
        variables["position"],
        time,
        angle=variables.get("angle"),
        orientation=variables.get("orientation"),
        bodies=list(renamed.values()),
    )
    facts = {fact: dict.fromkeys(part.facts[fact] for part in parts) for fact in first.facts}
    return run.assign_attrs({fact: ", ".join(filter(None, facts[fact])) for fact in facts})


def _on_one_clock(
    parts: Sequence[Tracks], times: Sequence[Array], bodies: pd.Index
) -> tuple[Array, dict[str, Array]]:
    time = np.unique(np.concatenate(times))
    axes = parts[0].variables["position"].shape[-1]
    limits.grid_within(len(time), len(bodies), axes, parts[0].source)
    variables: dict[str, Array] = {}
    taken = np.zeros((len(time), len(bodies)), bool)
    for part, own in zip(parts, times, strict=True):
        slots = bodies.get_indexer(part.bodies)
        cells = np.ix_(np.searchsorted(time, own), slots[slots >= 0])
        for frame, body in np.argwhere(taken[cells])[:1]:
            raise InputError(
                f"{part.source} has body {bodies[slots[slots >= 0][body]]} twice at time "
                f"{moment(own[frame])}, in two tables. Put each body's name above its table, and "
                "keep one run in each file."
            )
        taken[cells] = True
        for key, values in part.variables.items():
            if key not in variables:
                variables[key] = np.full((*taken.shape, *values.shape[2:]), np.nan)
            variables[key][cells] = values[:, slots >= 0]
    return time, variables


def _check_seen(position: Array, bodies: Sequence[str], name: str) -> None:
    seen = np.asarray(~np.isnan(position).all(axis=0))
    if not seen.any():
        raise InputError(f"{name} has no positions in its rows. Export the tracks again.")
    for body, axis in np.argwhere(seen.any(axis=1, keepdims=True) & ~seen):
        raise InputError(
            f"Body {bodies[body]} has no number on axis {axis + 1} of {seen.shape[1]} in any row. "
            "Export that column, or leave it out with axes=."
        )
