"""The frames of a video file, through PyAV."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from scmdyn._arrays import Array
from scmdyn._errors import InputError

# Some formats are lists of other files or addresses to fetch. Only those that hold frames are read.
READ_OPTIONS = {"format_whitelist": "mov,mp4,matroska,webm,avi,gif,mpeg,mpegts,ogg,flv"}
READ_OPTIONS |= {"flv_full_metadata": "1"}  # for the size that the file should have
_SLACK = 1.5  # frames, by which the length in a header may be off


def decoded(path: Path) -> Iterator[tuple[Any, float]]:
    """Each frame, with the stream's frame rate. A file that is not whole is an error."""
    av, cure = pyav(), "Check that it plays, and copy or export it again."
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give the path of a video.")
    try:
        with path.open("rb") as file, av.open(file, container_options=READ_OPTIONS) as video:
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


def decoded_between(path: Path, first: int, last: int) -> list[Any]:
    """The frames whose `pts` run from `first` to `last`. A poor index may lose some or all."""
    av, frames = pyav(), []
    try:
        with path.open("rb") as file, av.open(file, container_options=READ_OPTIONS) as video:
            stream = video.streams.video[0]
            video.seek(first, stream=stream)
            for frame in video.decode(stream):
                if frame.pts is None or frame.pts > last:
                    break
                if frame.pts >= first:
                    frames.append(frame)
    except av.FFmpegError:
        return []
    return frames


def pixel_aspect(path: Path) -> float:
    """A pixel's width over its height, as the file states it."""
    with path.open("rb") as file, pyav().open(file, container_options=READ_OPTIONS) as video:
        return float(video.streams.video[0].sample_aspect_ratio or 1)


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


def as_shown(pixels: Array, frame: Any) -> Array:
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


def pyav() -> Any:
    try:
        import av
    except ImportError as error:
        raise ImportError('Video files need PyAV: pip install "av>=14".') from error
    return av
