"""The networks: one reads the confounders from a run, and one unrolls a first frame with them."""

from math import ceil
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from scmdyn.baselines.cophynet.layout import Inputs, Layout

CONFOUNDERS = 16  # for each body
_READING, _UNROLLING = 32, 64  # the widths of the two networks
_MOST_STEPS = 15  # a longer run is unrolled several frames at a step
_HEADS = 2
STILL = 0.03  # of the spread of positions: a smaller move over five frames is none
_COASTING = 2.0  # the logit of moving with which training starts


class Unrolled(NamedTuple):
    """For each frame after the first, in the layout's units.

    `moving[run, time, body]` holds the stability head's logits. `spread` is the logarithm of the
    typical error in each entry of `position[run, time, body, axis]`, if the body has moved.
    """

    position: Tensor
    moving: Tensor
    spread: Tensor


class _Graph(nn.Module):
    """One round of messages between the bodies that are present."""

    def __init__(self, layout: Layout, width: int) -> None:
        super().__init__()
        self.near, count = layout.near, len(layout.bodies)
        others = (np.arange(count)[:, None] + np.arange(1, count)) % count
        self._others = others.ravel()
        self.ends = nn.Linear(width, 2 * width)
        self.relation = nn.Linear(3 * layout.axes + 3, width, bias=False)
        self.merge = nn.Linear(width, width)

    def forward(self, nodes: Tensor, position: Tensor, velocity: Tensor, present: Tensor) -> Tensor:
        """`present[..., body]`, and all else `[..., body, :]`."""
        own, other = self.ends(nodes).chunk(2, dim=-1)
        with torch.no_grad():  # gradients through a chain of impacts are mostly noise
            span = (self._of_others(position) - position[..., None, :]) / self.near
            rate = self._of_others(velocity) - velocity[..., None, :]
            distance = span.norm(dim=-1, keepdim=True)
            normal, close = span / (distance + 0.01), 4 / (1 + distance**4)
            closing = (normal * rate).sum(-1, keepdim=True)
            relation = [normal * close, rate, normal * closing * close, closing, close]
            relation.append(distance.clamp(max=3.0))
            heard = self._of_others(present[..., None])
        said = own[..., None, :] + self._of_others(other) + self.relation(torch.cat(relation, -1))
        return functional.silu(nodes + self.merge((functional.silu(said) * heard).sum(-2)))

    def _of_others(self, values: Tensor) -> Tensor:
        count = values.shape[-2]
        return values.index_select(-2, torch.from_numpy(self._others)).unflatten(
            -2, (count, count - 1)
        )


class _Recurrence(nn.Module):
    """CoPhyNet's summary of `[line, time, :]`: the last state of a GRU."""

    def __init__(self, frames: int, width: int) -> None:
        super().__init__()
        self.gru = nn.GRU(width, width, batch_first=True)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.gru(tokens)[1][0]

    def lengthen_memory(self, frames: int) -> None:
        """Start the units off with memories from one frame to the whole run."""
        keep = torch.linspace(0.0, float(np.log(frames)), self.gru.hidden_size)
        self.get_parameter("gru.bias_hh_l0").data.chunk(3)[1].copy_(keep)


class _Block(nn.Module):
    """A Transformer layer, evaluated for the first `count` tokens only."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.merge = nn.Linear(width, width), nn.Linear(width, width)
        self.memory = nn.Linear(width, 2 * width)
        self.inner, self.outer = nn.Linear(width, width), nn.Linear(width, width)

    def forward(self, tokens: Tensor, count: int) -> Tensor:
        normal = functional.layer_norm(tokens, tokens.shape[-1:])
        parts = self.query(normal[:, :count]), *self.memory(normal).chunk(2, dim=-1)
        query, key, value = (part.unflatten(2, (_HEADS, -1)).transpose(1, 2) for part in parts)
        mixed = functional.scaled_dot_product_attention(query, key, value)
        tokens = tokens[:, :count] + self.merge(mixed.transpose(1, 2).flatten(2))
        normal = functional.layer_norm(tokens, tokens.shape[-1:])
        return tokens + self.outer(functional.silu(self.inner(normal)))


class _Transformer(nn.Module):
    """TransCoPhy's summary: the [CLS] token after two layers of self-attention over time."""

    def __init__(self, frames: int, width: int) -> None:
        super().__init__()
        self.places = nn.Parameter(torch.empty(1 + frames, width))  # the first is the [CLS] token
        self.first, self.last = _Block(width), _Block(width)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = functional.pad(tokens, (0, 0, 1, 0)) + self.places
        return self.last(self.first(tokens, tokens.shape[1]), 1)[:, 0]


KINDS: dict[str, type[_Recurrence | _Transformer]] = {
    "gru": _Recurrence,
    "transformer": _Transformer,
}


class Reader(nn.Module):
    """Maps a run to the mean and sd of each body's confounders, `[run, body, :]`."""

    def __init__(self, kind: str, layout: Layout) -> None:
        super().__init__()
        self.axes = layout.axes
        self.embed = nn.Linear(layout.features + layout.axes + 1, _READING)
        self.labels = nn.Parameter(torch.empty(len(layout.bodies), _READING))
        self.graph = _Graph(layout, _READING)
        self.over_time = KINDS[kind](len(layout.time), _READING)
        self.verdict = nn.Linear(_READING, 2 * CONFOUNDERS)

    def forward(self, runs: Inputs) -> tuple[Tensor, Tensor]:
        position, velocity = runs.states[..., : 2 * self.axes].chunk(2, dim=-1)
        jolt = torch.asinh(4 * velocity.diff(dim=1, append=velocity[:, -1:]))
        features = torch.cat([runs.states, jolt, jolt.norm(dim=-1, keepdim=True)], -1)
        nodes = functional.silu(self.embed(features) + self.labels)
        lines = self.graph(nodes, position, velocity, runs.present[:, None]).transpose(1, 2)
        summary = self.over_time(lines.flatten(0, 1)).unflatten(0, lines.shape[:2])
        mean, doubt = self.verdict(functional.layer_norm(summary, (_READING,))).chunk(2, dim=-1)
        there = runs.present[..., None]
        return mean * there, torch.where(there, functional.softplus(doubt - 1.5) + 1e-3, 1.0)


class Unroller(nn.Module):
    """Steps from a first frame. The stability head gates each move of the trajectory head."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        frames, self.axes = len(layout.time) - 1, layout.axes
        self.stride = ceil(frames / _MOST_STEPS)
        self.pace = layout.time[-1] / frames * layout.speed / layout.length  # of a frame's move
        self.context = nn.Linear(layout.features + CONFOUNDERS, _UNROLLING)
        self.labels = nn.Parameter(torch.empty(len(layout.bodies), _UNROLLING))
        self.embed = nn.Linear(4 * layout.axes, _UNROLLING, bias=False)
        self.graph = _Graph(layout, _UNROLLING)
        self.memory = nn.GRUCell(_UNROLLING, _UNROLLING)
        self.mix = nn.Linear(2 * _UNROLLING, _UNROLLING)
        # The stability head, then the velocity through the step and at its end.
        self.verdict = nn.Linear(_UNROLLING, 1 + (self.stride + 1) * layout.axes)
        # What it adds to the stability head and to the context that a body starts at rest.
        self.rest = nn.Parameter(torch.empty(1 + _UNROLLING))
        self.doubt = nn.Sequential(
            nn.Linear(_UNROLLING + 2, _READING), nn.SiLU(), nn.Linear(_READING, layout.axes)
        )

    def forward(self, first: Tensor, present: Tensor, confounders: Tensor, frames: int) -> Unrolled:
        """`first[run, body, :]` is a state, and `frames` counts those that follow it."""
        position, velocity = first[..., : 2 * self.axes].chunk(2, dim=-1)
        inertia, context = (self.resting(first)[..., None] * self.rest).tensor_split([1], dim=-1)
        context = context + self.context(torch.cat([first, confounders], -1)) + self.labels
        memory, steps = torch.zeros_like(context).flatten(0, 1), []
        for _ in range(ceil(frames / self.stride)):
            # The last two tell how near a body is to the edge of the scene, and if it heads there.
            features = [position, velocity, position.square().clamp(max=9.0)]
            features.append(position.clamp(-3.0, 3.0) * velocity)
            nodes = functional.silu(self.embed(torch.cat(features, -1)) + context)
            nodes = self.graph(nodes, position, velocity, present)
            memory = self.memory(nodes.flatten(0, 1), memory)
            hidden = functional.silu(self.mix(torch.cat([nodes, memory.view_as(nodes)], -1)))
            moving, changes = self.verdict(hidden).tensor_split([1], dim=-1)
            moving = moving + inertia
            rates = velocity[..., None, :] + changes.unflatten(-1, (-1, self.axes))
            # Were the path's error to train the gate, it would become a brake and not a chance.
            gate = moving.detach().sigmoid()[..., None]
            moves = rates[..., :-1, :].cumsum(-2) * (self.pace * gate)
            path = position[..., None, :] + moves
            position, velocity = path[..., -1, :], rates[..., -1, :]
            steps.append((path, moving, hidden))
        path, moving, hidden = (torch.stack(each, dim=1) for each in zip(*steps, strict=True))
        path = path.transpose(2, 3).flatten(1, 2)[:, :frames]
        age = torch.arange(1.0, len(steps) + 1)[:, None, None].expand_as(moving) / _MOST_STEPS
        spread = self.doubt(torch.cat([hidden.detach(), 2 * age, age.log()], -1)) + age.log() / 2
        moving, spread = (x.repeat_interleave(self.stride, 1)[:, :frames] for x in (moving, spread))
        return Unrolled(path, moving[..., 0], spread)

    def resting(self, states: Tensor) -> Tensor:
        """`[..., body]`: near 1 for a body that is too slow to count as moving, and else near 0."""
        move = 4 * self.pace * states[..., self.axes : 2 * self.axes].norm(dim=-1)
        return torch.exp(-((move / STILL) ** 2))


class Networks(nn.Module):
    def __init__(self, kind: str, layout: Layout) -> None:
        super().__init__()
        self.reader, self.unroller = Reader(kind, layout), Unroller(layout)


def start_off(networks: Networks, future: Inputs, moves: Tensor) -> None:
    """Amend random weights, so that at first a body that is under way coasts.

    One at rest stirs as often as such bodies do in `future`, by the labels `moves`.
    A short training could not carry the stability head that far.
    """
    verdict = networks.unroller.verdict
    verdict.weight.data *= 0.1
    verdict.bias.data[0] = _COASTING
    resting = networks.unroller.resting(future.states[:, 0]) * future.present
    stirred = ((resting * moves.amax(dim=1)).sum() + 0.5) / (resting.sum() + 1)
    networks.unroller.rest.data[0] = stirred.logit().clamp(max=_COASTING) - _COASTING
    if isinstance(networks.reader.over_time, _Recurrence):
        networks.reader.over_time.lengthen_memory(moves.shape[1])
