"""The footage that tracks came from. They carry it in plain values, which netCDF can hold."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn.footage.clips import open_clip
from scmdyn.footage.projection import Projection


def with_source(tracks: xr.Dataset, path: Path, projection: Projection) -> xr.Dataset:
    tracks = tracks.assign_coords(frame=("time", np.arange(tracks.sizes["time"])))
    return tracks.assign_attrs(
        video=str(path.resolve()), homography=projection.matrix.ravel().tolist()
    )


class Source:
    """The pictures behind some tracks, which may have been cut or given another clock since."""

    def __init__(self, tracks: Any) -> None:
        known = isinstance(tracks, xr.Dataset) and {"video", "homography"} <= set(tracks.attrs)
        if not known or "frame" not in tracks.coords or "time" not in tracks.dims:
            raise InputError(
                "These tracks do not say which footage they came from. Pass the result of "
                "sd.track_video, or a stretch of it such as tracks.sel(time=slice(0, 2))."
            )
        if not Path(tracks.attrs["video"]).exists():
            raise InputError(
                f"The footage is no longer at {tracks.attrs['video']}. Put its path in "
                'tracks.attrs["video"].'
            )
        self.projection = Projection(np.reshape(tracks.attrs["homography"], (3, 3)))
        self.time, self.frames = tracks["time"].values, tracks["frame"].values
        self._clip = open_clip(tracks.attrs["video"])
        self._ahead: Iterator[Array] = iter(())
        self._frame, self._picture = np.inf, np.zeros(0)

    def picture(self, frame: int) -> Array:
        """`uint8[row, column, 3]`. It is quickest to ask for frames in order."""
        if frame < self._frame:
            self._ahead, self._frame = self._clip.forwards(frame), frame - 1
        while self._frame < frame:
            picture = next(self._ahead, None)
            if picture is None:
                raise InputError(
                    f"{self._clip.path} has no frame {frame}, so it has changed. Track it again."
                )
            self._frame, self._picture = self._frame + 1, picture
        return self._picture
