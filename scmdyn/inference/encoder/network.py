"""A graph network with a sequence model over time, which weighs and corrects each message."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from scmdyn.inference.encoder.evidence import READING_FEATURES, TOKEN_FEATURES, Evidence
from scmdyn.inference.encoder.readings import Channel, ranks

_HEADS = 4
_HEAD_WIDTH = 32
_MOST_GAIN = 3.0  # the logarithm of how much better than its stated sd a message may be


class _Timelines(NamedTuple):
    """Where each token lies in a padded `[run × body, place]`."""

    line: Tensor
    place: Tensor
    lengths: Tensor
    time: Tensor

    def padded(self, tokens: Tensor, place: Tensor | None = None) -> Tensor:
        longest = int(self.lengths.max())
        index = self.line * longest + (self.place if place is None else place)
        blank = tokens.new_zeros(len(self.lengths) * longest, tokens.shape[1])
        return blank.index_copy(0, index, tokens).unflatten(0, (-1, longest))

    def packed(self, padded: Tensor, place: Tensor | None = None) -> Tensor:
        index = self.line * padded.shape[1] + (self.place if place is None else place)
        return padded.flatten(0, 1).index_select(0, index)


class _Attention(nn.Module):
    """Self-attention along a body's tokens. Each head has its own taste for near, early or late."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(width, 3 * width)
        self.merge = nn.Linear(width, width)
        self.taste = nn.Parameter(torch.empty(3, _HEADS))

    def forward(self, tokens: Tensor, lines: _Timelines) -> Tensor:
        projected = lines.padded(self.project(tokens)).unflatten(2, (3, _HEADS, -1))
        query, key, value = projected.permute(2, 0, 3, 1, 4)
        time = lines.padded(lines.time[:, None])
        lag = time - time.mT
        shapes = torch.stack([-lag.abs().log1p(), lag.tanh(), (lag / 10).tanh()], dim=-1)
        bias = shapes @ (4 * self.taste) - shapes[..., :1].abs()
        absent = torch.arange(time.shape[1]) >= lines.lengths[:, None]
        bias = bias.permute(0, 3, 1, 2) - 1e4 * absent[:, None, None]
        weights = (query @ key.mT / query.shape[-1] ** 0.5 + bias).softmax(dim=-1)
        return self.merge(lines.packed((weights @ value).transpose(1, 2).flatten(2)))


class _Recurrence(nn.Module):
    """One GRU forwards along a body's tokens, and one backwards."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.forwards = nn.GRU(width, width // 2, batch_first=True)
        self.backwards = nn.GRU(width, width // 2, batch_first=True)
        self.merge = nn.Linear(width, width)

    def forward(self, tokens: Tensor, lines: _Timelines) -> Tensor:
        reverse = lines.lengths[lines.line] - 1 - lines.place
        passes = (self.forwards, lines.place), (self.backwards, reverse)
        both = [lines.packed(gru(lines.padded(tokens, at))[0], at) for gru, at in passes]
        return self.merge(torch.cat(both, dim=1))


KINDS = {"transformer": _Attention, "gru": _Recurrence}


class _Layer(nn.Module):
    """Mixes each body's tokens over time, and then across contacts and the other edges."""

    def __init__(self, kind: str, width: int) -> None:
        super().__init__()
        self.over_time = KINDS[kind](width)
        self.own, self.twin, self.tied = (nn.Linear(width, 2 * width) for _ in range(3))
        self.merge = nn.Linear(2 * width, width)

    def forward(self, tokens: Tensor, lines: _Timelines, twin: Tensor, links: Tensor) -> Tensor:
        tokens = tokens + self.over_time(_normal(tokens), lines)
        normal = _normal(tokens)
        bodies = normal.new_zeros(len(lines.lengths), normal.shape[1])
        bodies = bodies.index_add(0, lines.line, normal) / (lines.lengths[:, None] + 1)
        tied = self.tied(links @ bodies.unflatten(0, (-1, len(links)))).flatten(0, 1)
        mixed = self.own(normal) + self.twin(normal.index_select(0, twin))
        return tokens + self.merge(functional.silu(mixed + tied.index_select(0, lines.line)))


class Network(nn.Module):
    """Maps evidence to a Gaussian over the scores. Make one with `blank_network`."""

    def __init__(self, kind: str, width: int, depth: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(
            nn.Linear(TOKEN_FEATURES, 2 * width), nn.SiLU(), nn.Linear(2 * width, width)
        )
        self.layers = nn.ModuleList(_Layer(kind, width) for _ in range(depth))
        self.context = nn.Linear(width, _HEAD_WIDTH * len(Channel))
        self.detail = nn.Linear(READING_FEATURES, _HEAD_WIDTH)
        self.verdict = nn.Linear(_HEAD_WIDTH, 2 * len(Channel))

    def forward(self, evidence: Evidence) -> tuple[Tensor, Tensor]:
        """`mean[run, component]`, and the lower Cholesky factor of the precision.

        A message is a row w·slopes·(scores − first fit) = w·residual + shift with unit noise.
        The network chooses w and the shift, and never the slopes, so a direction in which no
        message slopes keeps its prior.
        """
        messages, first = evidence.messages, torch.from_numpy(evidence.scores)
        runs, unknowns = first.shape
        place = ranks(messages.run)
        rows = first.new_zeros(runs, place.max(initial=0) + 1, unknowns + 1)
        if len(place):
            gain, shift = self._verdicts(evidence).double().unbind(dim=1)
            residual, slopes = map(torch.from_numpy, (messages.residual, messages.slopes))
            gain = gain - torch.log1p((residual / 3) ** 2) / 2 - 0.5
            weight = (_MOST_GAIN - functional.softplus(_MOST_GAIN - gain)).exp()
            said = torch.column_stack([weight[:, None] * slopes, weight * residual + shift])
            rows = rows.index_put((torch.from_numpy(messages.run), torch.from_numpy(place)), said)
        gram = rows.mT @ rows
        factor = torch.linalg.cholesky(gram[:, :-1, :-1] + torch.eye(unknowns, dtype=gram.dtype))
        step = torch.cholesky_solve(gram[:, :-1, -1:] - first[..., None], factor)
        return first + step[..., 0], factor

    def _verdicts(self, evidence: Evidence) -> Tensor:
        tokens, messages, bodies = evidence.tokens, evidence.messages, len(evidence.links)
        line = tokens.run * bodies + tokens.body
        lengths = np.bincount(line, minlength=len(evidence.scores) * bodies)
        layout = line, ranks(line), lengths, tokens.time.astype(np.float32)
        lines = _Timelines(*map(torch.from_numpy, layout))
        hidden = self.embed(torch.from_numpy(tokens.features))
        for layer in self.layers:
            hidden = layer(hidden, lines, *map(torch.from_numpy, (tokens.twin, evidence.links)))
        cell = torch.from_numpy(messages.token * len(Channel) + messages.channel)
        context = self.context(_normal(hidden)).reshape(-1, _HEAD_WIDTH).index_select(0, cell)
        head = functional.silu(context + self.detail(torch.from_numpy(messages.features)))
        own = torch.from_numpy(np.arange(len(cell)) * len(Channel) + messages.channel)
        return self.verdict(head).reshape(-1, 2).index_select(0, own)


def blank_network(kind: str, width: int, depth: int) -> Network:
    """A network whose weights are yet to be set. Making it leaves torch's generator alone."""
    with torch.device("meta"):
        network = Network(kind, width, depth)
    return network.float().to_empty(device="cpu")


def randomise(network: Network, rng: np.random.Generator) -> None:
    """Starting weights, with which every message counts for a little less than it claims."""
    for name, weights in network.named_parameters():
        silent = weights.ndim == 1 or name.startswith("verdict")
        bound = 0.0 if silent else weights.shape[1] ** -0.5
        weights.data.copy_(torch.from_numpy(rng.uniform(-bound, bound, weights.shape)))


@contextmanager
def one_thread() -> Iterator[None]:
    """Sums that are split over threads round differently, and these are too small to gain."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _normal(tokens: Tensor) -> Tensor:
    return functional.layer_norm(tokens, tokens.shape[-1:])
