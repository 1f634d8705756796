"""Video files, through PyAV."""

from collections.abc import Iterable
from fractions import Fraction
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from scmdyn._arguments import check_room
from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn.footage.decoding import READ_OPTIONS, as_shown, decoded, pyav
from scmdyn.io.arrays import elapsed

_CONTAINERS = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska", ".avi": "avi"}
_QUALITY = "10"  # H.264's rate factor: 0 is lossless, and 18 looks so


def write_video(
    path: str | PathLike[str], frames: Iterable[Array], pixels: int, fps: float
) -> None:
    if not isinstance(path, str | PathLike):
        raise InputError(f'path must name a file, such as "run.mp4", not {path!r}.')
    av, path = pyav(), Path(path)
    if path.suffix.lower() not in _CONTAINERS or not path.parent.is_dir():
        raise InputError(
            f"Cannot write {path}. Give a name that ends in {', '.join(_CONTAINERS)}, in a folder "
            "that exists."
        )
    with path.open("wb") as file:
        _write(av, file, _CONTAINERS[path.suffix.lower()], frames, pixels, fps)


def recoded(frames: Array, fps: float) -> Array:
    """The frames as they come back from a file that `write_video` wrote."""
    av, file = pyav(), BytesIO()
    _write(av, file, "matroska", frames, frames.shape[1], fps)
    file.seek(0)
    with av.open(file, container_options=READ_OPTIONS) as video:
        return np.array([_pixels(frame, frames.shape[1]) for frame in video.decode(video=0)])


def _write(
    av: Any, file: BinaryIO, container: str, frames: Iterable[Array], pixels: int, fps: float
) -> None:
    with av.open(file, "w", format=container) as video:
        stream = video.add_stream(
            "libx264", Fraction(fps).limit_denominator(1001), {"crf": _QUALITY}
        )
        stream.width, stream.height = pixels, pixels
        stream.pix_fmt, stream.thread_count = "yuv420p", 1
        for frame in frames:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        video.mux(stream.encode())


def _pixels(frame: Any, pixels: int) -> Array:
    return frame.to_ndarray(format="rgb24", width=pixels, height=pixels, interpolation="AREA")


def read_video(path: str | PathLike[str], pixels: int) -> tuple[Array, Array]:
    """Square `frames[time, row, column, 3]` of that size, and their times from the first."""
    frames, stamps, rate = list[Array](), list[float](), np.nan
    for frame, rate in decoded(Path(path)):  # noqa: B007
        if frame.width != frame.height:
            raise InputError(
                f"{path} is {frame.width} by {frame.height} pixels, and the camera's view is "
                "square. Other footage goes through sd.track_video."
            )
        check_room(3 * pixels**2 * len(frames), f"Cut {path} into shorter videos.")
        frames.append(as_shown(_pixels(frame, pixels), frame))
        stamps.append(frame.time)
    time, even = np.array(stamps, float), np.arange(len(frames)) / rate
    time = elapsed(time, np.nan_to_num(time[0]))
    # Some containers round the times to milliseconds, and some keep them out of order.
    uneven = (np.diff(time) > 0).all() and not np.allclose(time, even, atol=1.1e-3, rtol=0)
    return np.array(frames), time if uneven else even
