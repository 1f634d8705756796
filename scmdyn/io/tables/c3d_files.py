"""The markers of a C3D file, through the `c3d` library."""

import os
import struct
import warnings
from collections import Counter
from pathlib import Path
from typing import Any, BinaryIO

import c3d
import numpy as np
import xarray as xr

from scmdyn._errors import InputError
from scmdyn.graph.scene import AXIS_NAMES
from scmdyn.io.tables import limits

_MOST_COUNTED, _BLOCK_BYTES = 2**16 - 1, 512
_CURE = "Export it again, as C3D or as text."
#: The parameters of the POINT group that list a model's outputs, which are stored as if markers.
_NOT_MARKERS = ("ANGLES", "FORCES", "MOMENTS", "POWERS", "SCALARS", "REACTIONS")
#: What the library raises on a file that is not what its header says.
_FAULTS = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)


class _MarkerReader(c3d.Reader):
    def __init__(self, file: BinaryIO) -> None:
        self._size = os.fstat(file.fileno()).st_size
        super().__init__(file)

    @property
    def last_frame(self) -> int:
        """A header counts in 16 bits. Past that, some programs let the file's size tell."""
        if (stated := int(super().last_frame)) != _MOST_COUNTED:
            return stated
        words = 4 * int(self.point_used) + int(self.analog_used) * int(self.analog_per_frame)
        frame_bytes = words * (4 if self.point_scale < 0 else 2)
        data_bytes = self._size - (self.header.data_block - 1) * _BLOCK_BYTES
        return max(stated, self.first_frame + data_bytes // frame_bytes - 1)

    def get_analog_transform(self) -> tuple[float, float]:
        """None is needed, and the library fails on that of a file with one analog channel."""
        return 1.0, 0.0


def markers_in(path: Path) -> xr.Dataset:
    """As the `movement` package would hold them, with NaN for a marker that was not seen."""
    try:
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="c3d")  # about analog data and descriptions
            return _markers(_MarkerReader(file), str(path))
    except InputError:
        raise
    except (*_FAULTS, struct.error) as error:
        raise InputError(f"{path} is not a C3D file that can be read ({error}). {_CURE}") from error


def _markers(reader: Any, name: str) -> xr.Dataset:
    frames, count, rate = int(reader.frame_count), int(reader.point_used), float(reader.point_rate)
    if frames < 1 or count < 1 or not 0 < rate < np.inf:
        raise InputError(f"{name} has no markers, no frames or no frame rate. {_CURE}")
    limits.grid_within(frames, count, len(AXIS_NAMES), name)
    position, read = np.empty((frames, count, len(AXIS_NAMES))), 0
    for _, points, _ in reader.read_frames(copy=False, analog_transform=False):
        place, residual = points[:, :3], points[:, 3]
        seen = (residual >= 0) & place.any(axis=1)  # some programs write a gap as the origin
        position[read] = np.where(seen[:, None], place, np.nan)
        read += 1
    if read < frames:
        raise InputError(f"{name} is cut short after {read} of its {frames} frames. {_CURE}")
    labels = _labels(reader, count)
    outputs = {label for kind in _NOT_MARKERS for label in _texts(reader, kind)}
    markers = xr.DataArray(
        position,
        {"time": np.arange(frames) / rate, "keypoints": labels, "space": list(AXIS_NAMES)},
        attrs={"space_unit": "".join(_texts(reader, "UNITS")) or "mm"},  # the format's default
    )
    return markers.isel(keypoints=[label not in outputs for label in labels]).to_dataset(
        name="position"
    )


def _labels(reader: Any, count: int) -> list[str]:
    """One for each point. A point with no label, or with another's, gets its number."""
    labels, part = _texts(reader, "LABELS"), 2
    while more := _texts(reader, f"LABELS{part}"):  # each holds 255 at most
        labels, part = labels + more, part + 1
    labels = (labels + [""] * count)[:count]
    uses = Counter(label.casefold() for label in labels)
    return [
        label if label and uses[label.casefold()] == 1 else f"{label or 'marker'}_{number}"
        for number, label in enumerate(labels)
    ]


def _texts(reader: Any, name: str) -> list[str]:
    parameter = reader.get(f"POINT:{name}")
    if parameter is None or not parameter.total_bytes:
        return []
    return [str(text).strip(" \0") for text in np.ravel(parameter.string_array)]
