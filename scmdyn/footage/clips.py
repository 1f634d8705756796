"""A video file or a folder of pictures, read a frame at a time."""

import re
from collections.abc import Iterator
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn.footage.decoding import as_shown, decoded, decoded_between

_PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
_BLOCK_PIXELS = 5 * 10**7  # held at once to play a video backwards: 75 MB as most are stored


class _OneSize:
    """Holds a clip's pictures to the size of the first that was read."""

    def __init__(self, path: Path) -> None:
        self._path, self._size = path, ""

    def checked(self, picture: Array) -> Array:
        size = f"{picture.shape[1]} by {picture.shape[0]}"
        self._size = self._size or size
        if size != self._size:
            raise InputError(
                f"{self._path} has frames of {self._size} pixels, and of {size}. Keep only the "
                "frames of one recording."
            )
        return picture


class Video:
    """Pictures are `uint8[row, column, 3]`, turned as a player shows them.

    `stamps` are the times that the file gives to the frames that have been read so far.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.rate = path, np.nan
        self.stamps: list[float] = []
        self._ticks: list[int | None] = []
        self._pixels, self._size = 1, _OneSize(path)

    def forwards(self, first: int = 0) -> Iterator[Array]:
        """The pictures from frame `first` to the end."""
        for index, (frame, rate) in enumerate(decoded(self.path)):
            if index == len(self.stamps):
                self.rate = rate
                self.stamps.append(np.nan if frame.time is None else frame.time)
                self._ticks.append(frame.pts)
                self._pixels = frame.width * frame.height
            if index >= first:
                yield self._size.checked(_picture(frame))

    def backwards(self, stop: int) -> Iterator[Array]:
        """The pictures before frame `stop`, the last first. `forwards` must have passed them."""
        block = max(_BLOCK_PIXELS // self._pixels, 1)
        for end in range(stop, 0, -block):
            frames = self._block(max(end - block, 0), end)
            while frames:
                yield self._size.checked(_picture(frames.pop()))

    def _block(self, first: int, stop: int) -> list[Any]:
        ticks = self._ticks[first:stop]
        if ticks[0] is not None and ticks[-1] is not None:
            frames = decoded_between(self.path, ticks[0], ticks[-1])
            if [frame.pts for frame in frames] == ticks:
                return frames
        return [frame for frame, _ in islice(decoded(self.path), first, stop)]


class Folder:
    """The same for pictures, in the order of their names, with "2" before "10". It has no clock."""

    def __init__(self, path: Path) -> None:
        files = [file for file in path.iterdir() if file.suffix.lower() in _PICTURES]
        self.path, self.rate = path, np.nan
        self._files = sorted((f for f in files if not f.name.startswith(".")), key=_natural_order)
        self.stamps, self._size = [np.nan] * len(self._files), _OneSize(path)
        if not self._files:
            raise InputError(
                f"{path} holds no pictures ({', '.join(_PICTURES)}). Give the path of a video, or "
                "of a folder with one picture for each frame."
            )

    def forwards(self, first: int = 0) -> Iterator[Array]:
        return map(self._size.checked, map(_opened, self._files[first:]))

    def backwards(self, stop: int) -> Iterator[Array]:
        return map(self._size.checked, map(_opened, reversed(self._files[:stop])))


Clip = Video | Folder


def open_clip(path: Any) -> Clip:
    if not isinstance(path, str | PathLike):
        raise InputError(
            f"path must name a video or a folder of pictures, not this {type(path).__name__}."
        )
    path = Path(path).expanduser()
    return Folder(path) if path.is_dir() else Video(path)


def _picture(frame: Any) -> Array:
    return np.ascontiguousarray(as_shown(frame.to_ndarray(format="rgb24"), frame))


def _opened(file: Path) -> Array:
    try:
        with Image.open(file, formats=("PNG", "JPEG", "BMP", "TIFF", "WEBP", "PPM")) as image:
            upright = ImageOps.exif_transpose(image)
            if upright.mode.startswith(("I", "F")):  # Pillow would clip these at 255
                deep = np.asarray(upright, float)
                upright = Image.fromarray(np.uint8(255 * deep.clip(0) / (deep.max() or 1)))
            return np.asarray(upright.convert("RGB"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(
            f"{file} cannot be read as a picture ({error}). Export it again, or remove it."
        ) from error


def _natural_order(file: Path) -> list[Any]:
    pieces = re.split(r"([0-9]+)", file.name.casefold())
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)]
