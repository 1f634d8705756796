"""Clips whose truth is known, drawn here by other means than the tracker's."""

from dataclasses import dataclass
from fractions import Fraction

import av
import numpy as np
from scipy.ndimage import gaussian_filter

WHITE, RED, YELLOW, CLOTH = (235, 235, 225), (200, 40, 35), (230, 200, 50), (40, 105, 70)


@dataclass
class Thing:
    """`path(frame)` is its (column, row). It is a disc, or with `aspect` a rectangle."""

    path: object
    radius: float = 9.0
    colour: tuple = WHITE
    aspect: float = 0.0
    spin: float = 0.0  # radians a frame
    mark: tuple | None = None  # the colour of a spot off its centre
    shaded: bool = False
    stripe: tuple | None = None  # the colour of a band around a ball that rolls along x

    def draw(self, picture, moment):
        (x, y), reach = self.path(moment), self.radius * max(1.5 * self.aspect, 1) + 2
        rows, columns = (
            np.arange(max(int(c - reach), 0), min(int(c + reach) + 2, size))
            for c, size in zip((y, x), picture.shape, strict=False)
        )
        offset = (columns - x + 1j * (rows - y)[:, None]) / self.radius
        own = offset * np.exp(-1j * self.spin * moment)
        outside = np.abs(own) - 1
        if self.aspect:
            outside = np.maximum(np.abs(own.real) - self.aspect, np.abs(own.imag) - 1)
        colour = np.full((*own.shape, 3), self.colour, float)
        if self.mark:
            colour += self._cover(np.abs(own - 0.5) - 0.3) * (np.array(self.mark) - colour)
        if self.stripe:
            height, turn = np.sqrt((1 - np.abs(offset) ** 2).clip(0)), x / self.radius - 1
            latitude = np.abs(offset.real * np.sin(turn) + height * np.cos(turn))
            colour += self._cover(latitude - 0.55) * (np.array(self.stripe) - colour)
        if self.shaded:
            colour *= (1 - 0.2 * np.abs(offset + 0.4 + 0.4j) ** 2).clip(0.3)[..., None]
        part = np.ix_(rows, columns)
        picture[part] += self._cover(outside) * (colour - picture[part])

    def _cover(self, outside):
        return np.clip(0.5 - outside * self.radius, 0, 1)[..., None]


def backdrop(size=(240, 160), colour=CLOTH, texture=5.0, seed=0):
    blots = gaussian_filter(np.random.default_rng(seed).normal(size=(*size[::-1], 3)), (3, 3, 1))
    return (colour + texture * blots / blots.std()).astype(np.float32)


def pictures(things, moments, ground=None, *, shutter=0.0, after=None, noise=2.0, seed=0):
    """One for each moment. The shutter is open for that share of a frame; `after` paints over."""
    ground, rng = backdrop() if ground is None else ground, np.random.default_rng(seed)
    grain = noise * rng.standard_normal((len(ground) + 50, *ground.shape[1:]), np.float32)
    exposure = shutter * (np.arange(12) - 5.5) / 12 if shutter else [0.0]
    for index, moment in enumerate(moments):
        if index == 0 or moment != moments[index - 1]:
            total = grain[rng.integers(50) :][: len(ground)].copy()
            for delay in exposure:
                picture = ground.copy()
                for thing in things:
                    thing.draw(picture, moment + delay)
                total += picture / len(exposure)
            if after:
                after(total, moment)
        yield total.clip(0, 255).round().astype(np.uint8)


def write(path, frames, fps=30, *, stamps=None, rotation=0, crf=20):
    """H.264. With `rotation`, frames are stored turned, and tagged to be shown upright."""
    with av.open(str(path), "w") as video:
        stream = video.add_stream(
            "libx264", fps, {"crf": str(crf), "preset": "veryfast", "g": "12"}
        )
        stream.thread_count, stream.codec_context.time_base = 1, Fraction(1, 1000 * fps)
        if rotation:
            stream.set_display_rotation(rotation)
        for index, pixels in enumerate(frames):
            pixels = np.ascontiguousarray(np.rot90(pixels, -rotation // 90))
            if index == 0:
                stream.height, stream.width = pixels.shape[:2]
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = round(1000 * (index if stamps is None else stamps[index]))
            frame.time_base = Fraction(1, 1000 * fps)
            video.mux(stream.encode(frame))
        video.mux(stream.encode())
    return path


def line(start, velocity, acceleration=(0, 0)):
    start, velocity, acceleration = np.array([start, velocity, acceleration], float)
    return lambda t: start + velocity * t + acceleration * t**2 / 2


def bouncing(count, radius, speed, frames, size=(240, 160), seed=0):
    """The paths of equal elastic discs in the picture, of which every other starts at rest."""
    rng, steps, far = np.random.default_rng(seed), 20, np.array(size) - radius - 4
    place = np.zeros((0, 2))
    while len(place) < count:
        new = rng.uniform(radius + 4, far)
        if (np.linalg.norm(place - new, axis=1) > 2.5 * radius).all():
            place = np.vstack([place, new])
    aim = np.roll(place, -1, axis=0) - place + rng.normal(0, radius / 2, place.shape)
    velocity = speed * aim / np.linalg.norm(aim, axis=1, keepdims=True)
    velocity[1::2] = 0
    record = []
    for _ in range(steps * (frames + 1)):
        record.append(place)
        place = place + velocity / steps
        velocity[((place < radius + 4) & (velocity < 0)) | ((place > far) & (velocity > 0))] *= -1
        gaps = place[:, None] - place
        distances = np.linalg.norm(gaps, axis=-1)
        for a, b in np.argwhere(np.triu(distances < 2 * radius, 1)):
            normal = gaps[a, b] / distances[a, b]
            push = min((velocity[a] - velocity[b]) @ normal, 0) * normal
            velocity[a], velocity[b] = velocity[a] - push, velocity[b] + push
    times = np.arange(len(record)) / steps
    return [
        lambda t, own=own: np.array([np.interp(t, times, each) for each in own])
        for own in np.transpose(record, (1, 2, 0))
    ]


def truth(things, moments):
    """`[time, body, axis]`, with y = -row."""
    return np.array([[thing.path(t) for thing in things] for t in moments]) * (1, -1)
