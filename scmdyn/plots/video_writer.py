"""Writes films as video through PyAV, so that no ffmpeg program is needed."""

from fractions import Fraction
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.animation import AbstractMovieWriter
from matplotlib.figure import Figure

from scmdyn.footage.decoding import pyav
from scmdyn.plots.film import FRAME_RATE, Film

_CONTAINERS = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska"}


class VideoFilm(Film):
    """Saves itself in H.264 under the name of a video, unless it is given another writer."""

    def save(self, filename: str | PathLike[str], *args: Any, **options: Any) -> None:
        is_video = Path(filename).suffix.lower() in _CONTAINERS
        if is_video and not args and options.get("writer") is None:
            options["writer"] = _Writer(options.pop("fps", None) or FRAME_RATE)
        super().save(Path(filename), *args, **options)


class _Writer(AbstractMovieWriter):
    def setup(self, fig: Figure, outfile: Any, dpi: float | None = None) -> None:
        super().setup(fig, outfile, dpi)
        self._file = Path(outfile).open("wb")  # noqa: SIM115 (`finish` closes it)
        self._video = pyav().open(self._file, "w", _CONTAINERS[Path(outfile).suffix.lower()])
        self._stream = self._video.add_stream("libx264", Fraction(self.fps).limit_denominator(1001))
        # H.264 holds colour for each two by two pixels.
        self._stream.width, self._stream.height = (side // 2 * 2 for side in self.frame_size)

    def grab_frame(self, **options: Any) -> None:
        (width, height), drawn = self.frame_size, BytesIO()
        self.fig.savefig(drawn, format="rgba", dpi=self.dpi, **options)
        pixels = np.frombuffer(drawn.getbuffer(), np.uint8).reshape(height, width, 4)
        pixels = np.ascontiguousarray(pixels[: self._stream.height, : self._stream.width])
        self._video.mux(self._stream.encode(pyav().VideoFrame.from_ndarray(pixels, "rgba")))

    def finish(self) -> None:
        with self._file, self._video:
            self._video.mux(self._stream.encode())
