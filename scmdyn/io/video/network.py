"""A CNN in two stages: one finds each body in a coarse frame, and one measures it in a crop.

Both see the frame with its hues turned so that the body in question is always of one colour. So all
bodies share the weights, and each frame teaches as many lessons as it has bodies.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from scmdyn._arrays import Array
from scmdyn.io.video.studio import TO_LUMA_CHROMA, hues

CELL = 4  # pixels along a side of the cells in which bodies are found
_WIDTH = 128


def planes_of(frames: Array) -> Tensor:
    """`[frame, 6, row, column]` for blocks of 2 × 2 pixels: their chroma, and four of luma.

    Most video keeps no more chroma than this, so coded frames look like fresh ones.
    """
    coded = (torch.tensor(frames).float() @ torch.tensor(TO_LUMA_CHROMA.T).float()).movedim(-1, 1)
    planes = (
        functional.avg_pool2d(coded[:, 1:], 2),
        functional.pixel_unshuffle(coded[:, :1] - 128, 2),
    )
    return torch.cat(planes, dim=1).round().clamp(-128, 127).to(torch.int8)


class Network(nn.Module):
    """`crop` is the side of a crop in blocks. Methods take one body for each frame."""

    def __init__(self, bodies: int, crop: int) -> None:
        super().__init__()
        self.bodies, self.crop = bodies, crop
        self.finder = nn.Sequential(
            nn.Conv2d(2, 8, 1),
            nn.ReLU(),
            nn.Conv2d(8, 8, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(8, 1, 3, padding=max(crop // 8, 1), dilation=max(crop // 8, 1)),
        )
        self.features = nn.Sequential(
            nn.Conv2d(6, 24, 3, stride=2, padding=1),
            nn.SiLU(),
            nn.Conv2d(24, 32, 3, stride=2, padding=1),
            nn.SiLU(),
            nn.Flatten(),
            nn.Linear(32 * (-(-crop // 4)) ** 2, _WIDTH),
        )
        self.context = nn.Linear(2 + bodies, _WIDTH)
        self.mix = nn.Linear(_WIDTH, _WIDTH)
        self.verdict, self.doubt = nn.Linear(_WIDTH, 3), nn.Linear(_WIDTH, 3)

    def find(self, planes: Tensor, body: Tensor) -> Tensor:
        """Logits for the cell that holds the body's centre, row by row, and last for none."""
        coarse = self._turned(functional.avg_pool2d(planes[:, :2].float(), CELL // 2), body)
        return functional.pad(self.finder(coarse).flatten(1) - 4.0, (0, 1))

    def measure(
        self, planes: Tensor, frame: Tensor, body: Tensor, near: Tensor
    ) -> tuple[Tensor, Tensor]:
        """From a crop of `planes[frame]` about the place `near`: the body's place in pixels and
        its level, and the logarithm of the error along each of the world's axes.
        """
        side, block = planes.shape[-1], (near / 2).round().long()
        columns, rows = (block[:, :, None] + torch.arange(self.crop) - self.crop // 2).unbind(1)
        crops = planes[
            frame[:, None, None],
            :,
            rows.clamp(0, side - 1)[:, :, None],
            columns.clamp(0, side - 1)[:, None],
        ]
        inside = [(each >= 0) & (each < side) for each in (rows[:, :, None], columns[:, None])]
        crops = self._turned(
            (crops * (inside[0] & inside[1])[..., None]).movedim(-1, 1).float(), body
        )
        context = torch.cat([4 * block / side - 2, functional.one_hot(body, self.bodies)], dim=1)
        hidden = functional.silu(self.features(crops) + self.context(context))
        hidden = hidden + functional.silu(self.mix(hidden))
        said = self.verdict(hidden)
        return torch.column_stack([2 * (block + said[:, :2]), said[:, 2]]), self.doubt(hidden)

    def _turned(self, planes: Tensor, body: Tensor) -> Tensor:
        hue = torch.from_numpy(hues(self.bodies).astype(np.float32))[body, None, None, None]
        blue, red, luma = planes.tensor_split([1, 2], dim=1)
        turned = [blue * hue.cos() + red * hue.sin(), red * hue.cos() - blue * hue.sin(), luma / 2]
        return torch.cat(turned, dim=1) / 32


def blank_network(bodies: int, crop: int) -> Network:
    """A network whose weights are yet to be set. Making it leaves torch's generator alone."""
    with torch.device("meta"):
        network = Network(bodies, crop)
    return network.float().to_empty(device="cpu")


@torch.no_grad()
def sightings(network: Network, planes: Tensor) -> tuple[Array, Array, Array]:
    """The chance that each `[frame, body]` shows, and the two results of `Network.measure`."""
    found, cells = [], planes.shape[-1] * 2 // CELL
    for some in planes.split(32):
        frame, body = torch.cartesian_prod(torch.arange(len(some)), torch.arange(network.bodies)).T
        logits = network.find(some[frame], body)
        cell = logits[:, :-1].argmax(dim=1)
        near = CELL * (torch.column_stack([cell % cells, cell // cells]) + 0.5)
        near = network.measure(some, frame, body, near)[0][:, :2]  # a second look is better centred
        found.append((1 - logits.softmax(dim=1)[:, -1], *network.measure(some, frame, body, near)))
    chance, measured, doubt = (
        torch.cat(each).unflatten(0, (-1, network.bodies)).double().numpy()
        for each in zip(*found, strict=True)
    )
    return chance, measured, doubt
