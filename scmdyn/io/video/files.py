"""Video files, through PyAV."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from scmdyn._arguments import check_room
from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn.io.arrays import elapsed

_CONTAINERS = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska", ".avi": "avi"}
# Some formats are lists of other files or addresses to fetch. Only those that hold frames are read.
_READ = {"format_whitelist": "mov,mp4,matroska,webm,avi,gif,mpeg,mpegts,ogg,flv"}
_READ |= {"flv_full_metadata": "1"}  # for the size that the file should have
_SLACK = 1.5  # frames, by which the length in a header may be off
_QUALITY = "10"  # H.264's rate factor: 0 is lossless, and 18 looks so


def write_video(
    path: str | PathLike[str], frames: Iterable[Array], pixels: int, fps: float
) -> None:
    if not isinstance(path, str | PathLike):
        raise InputError(f'path must name a file, such as "run.mp4", not {path!r}.')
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
    frames, stamps, rate = list[Array](), list[float](), np.nan
    for frame, rate in _decoded(Path(path)):  # noqa: B007
        if frame.width != frame.height:
            raise InputError(
                f"{path} is {frame.width} by {frame.height} pixels, and the camera's view is "
                "square. Other footage goes through a tracker and sd.read_tracks."
            )
        check_room(3 * pixels**2 * len(frames), f"Cut {path} into shorter videos.")
        frames.append(_as_shown(_pixels(frame, pixels), frame))
        stamps.append(frame.time)
    time, even = np.array(stamps, float), np.arange(len(frames)) / rate
    time = elapsed(time, np.nan_to_num(time[0]))
    # Some containers round the times to milliseconds, and some keep them out of order.
    uneven = (np.diff(time) > 0).all() and not np.allclose(time, even, atol=1.1e-3, rtol=0)
    return np.array(frames), time if uneven else even


def _decoded(path: Path) -> Iterator[tuple[Any, float]]:
    """Each frame, with the stream's frame rate. A file that is not whole is an error."""
    av, cure = _library(), "Check that it plays, and copy or export it again."
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give the path of a video.")
    try:
        with path.open("rb") as file, av.open(file, container_options=_READ) as video:
            if not video.streams.video:
                raise InputError(f"{path} holds no video. {cure}")
            stream, frames, end = video.streams.video[0], 0, 0.0
            rate = float(stream.average_rate or stream.guessed_rate or np.nan)
            for packet in video.demux():
                own = packet.stream.index == stream.index
                # A stream that states no length of its own shares the file's with the sound.
                if packet.pts is not None and (own or not stream.duration):
                    end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                for frame in packet.decode() if own else ():
                    if frame.is_corrupt:
                        raise InputError(f"{path} is damaged at frame {frames}. {cure}")
                    frames += 1
                    yield frame, rate
            if not frames or _is_cut_short(video, stream, frames, end + _SLACK / rate):
                raise InputError(f"{path} is cut short after {frames} frames. {cure}")
    except (av.FFmpegError, OSError) as error:
        reason = error.strerror or error
        raise InputError(f"{path} cannot be decoded as a video ({reason}). {cure}") from error


def _is_cut_short(video: Any, stream: Any, frames: int, end: float) -> bool:
    """Whether the header promises more than the `frames` that last until `end`, in seconds.

    FLV and AVI do not say how long a frame is held, so their sizes tell instead.
    """
    if stream.frames == frames:
        return False
    if video.format.name == "flv":
        return video.size < float(video.metadata.get("filesize", 0))
    if video.format.name == "avi":  # FFmpeg scales the duration by the share of bytes it finds
        return bool(stream.duration and stream.duration < stream.frames)
    if stream.duration:
        return bool(end < ((stream.start_time or 0) + stream.duration) * stream.time_base)
    return bool(end < (video.duration or 0) / 1e6)  # Matroska counts this from its clock's zero


def _as_shown(pixels: Array, frame: Any) -> Array:
    """Turned or mirrored as the frame's display matrix tells a player to."""
    tag = frame.side_data.get("DISPLAYMATRIX")
    if tag is None:
        return pixels
    # A stored (column, row), times this, is where it is shown (ISO/IEC 14496-12).
    matrix = np.frombuffer(tag, np.int32).reshape(3, 3)[:2, :2].astype(float)
    if abs(matrix[0, 1]) > abs(matrix[0, 0]):
        pixels, matrix = pixels.swapaxes(0, 1), matrix[::-1]
    columns, rows = np.where(matrix.diagonal() < 0, -1, 1)
    return pixels[::rows, ::columns]


def _library() -> Any:
    try:
        import av
    except ImportError as error:
        raise ImportError('Video files need PyAV: pip install "av>=14".') from error
    return av
