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

_CONTAINERS = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska", ".avi": "avi"}
# Some formats are lists of other files or addresses to fetch. Only those that hold frames are read.
_READ = {"format_whitelist": "mov,mp4,matroska,webm,avi,gif,mpeg,mpegts,ogg,flv"}
_QUALITY = "10"  # H.264's rate factor: 0 is lossless, and 18 looks so


def write_video(
    path: str | PathLike[str], frames: Iterable[Array], pixels: int, fps: float
) -> None:
    av, path = _library(), Path(path)
    if path.suffix.lower() not in _CONTAINERS or not path.parent.is_dir():
        raise InputError(
            f"Cannot write {path}. Give a name that ends in {', '.join(_CONTAINERS)}, in a folder "
            "that exists."
        )
    with path.open("wb") as file:
        _write(av, file, _CONTAINERS[path.suffix.lower()], frames, pixels, fps)


def recoded(frames: Array, fps: float) -> Array:
    """The frames as they come back from a file that `write_video` wrote."""
    av, file = _library(), BytesIO()
    _write(av, file, "matroska", frames, frames.shape[1], fps)
    file.seek(0)
    with av.open(file, container_options=_READ) as video:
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
    av, path = _library(), Path(path)
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give the path of a video.")
    cure = "Check that it plays, and copy or export it again."
    frames, stamps = list[Array](), list[float]()
    try:
        with path.open("rb") as file, av.open(file, container_options=_READ) as video:
            if not video.streams.video:
                raise InputError(f"{path} holds no video. {cure}")
            stream = video.streams.video[0]
            for frame in video.decode(stream):
                if frame.is_corrupt:
                    raise InputError(f"{path} is damaged at frame {len(frames)}. {cure}")
                if frame.width != frame.height:
                    raise InputError(
                        f"{path} is {frame.width} by {frame.height} pixels, and the camera's view "
                        "is square. Other footage goes through a tracker and sd.read_tracks."
                    )
                check_room(3 * pixels**2 * len(frames), f"Cut {path} into shorter videos.")
                frames.append(_pixels(frame, pixels))
                stamps.append(frame.time)
            rate, promised = float(stream.average_rate or np.nan), _promised(stream, video)
    except (av.FFmpegError, OSError) as error:
        reason = error.strerror or error
        raise InputError(f"{path} cannot be decoded as a video ({reason}). {cure}") from error
    time, even = np.array(stamps, float), np.arange(len(frames)) / rate
    if not frames or np.ptp(time) < promised - 2.5 / rate:
        raise InputError(f"{path} is cut short after {len(frames)} frames. {cure}")
    # Some containers round the times to milliseconds, and some keep them out of order.
    uneven = (np.diff(time) > 0).all() and not np.allclose(
        time - time[0], even, atol=1.1e-3, rtol=0
    )
    return np.array(frames), time - time[0] if uneven else even


def _promised(stream: Any, video: Any) -> float:
    """The seconds that the header says the frames last, or 0."""
    if stream.duration:
        return float(stream.duration * stream.time_base)
    return (video.duration or 0) / 1e6 if len(video.streams) == 1 else 0.0


def _library() -> Any:
    try:
        import av
    except ImportError as error:
        raise ImportError('Video files need PyAV: pip install "av>=14".') from error
    return av
