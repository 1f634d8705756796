"""A graph network with a sequence model over time, which weighs and corrects each message."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from scmdyn._arrays import Array
from scmdyn.encoders.evidence import READING_FEATURES, Evidence, Messages
from scmdyn.encoders.readings import Channel, ranks

_MOST_GAIN = 3.0  # the logarithm of how much better than its stated sd a message may be
_TAILS = 3.0  # log evidence, beyond which a restart's weight falls as a power, as it is only rough
_TRUST = 4.0  # the log odds with which training starts, that a restart beats the prior


class Parts(NamedTuple):
    """A mixture for each run: `log_weights[run, part]`, `mean[run, part, component]`, and the lower
    Cholesky `factor` of each part's precision.
    """

    log_weights: Tensor
    mean: Tensor
    factor: Tensor

    def heights(self, scores: Tensor) -> Tensor:
        """`[run, part]`: the log of weight × density at `scores[run, :]`, less a constant."""
        whitened = ((scores[:, None] - self.mean)[:, :, None] @ self.factor)[:, :, 0]
        volumes = self.factor.diagonal(dim1=2, dim2=3).log().sum(dim=2)
        return self.log_weights + volumes - whitened.square().sum(dim=2) / 2

    def ranks(self, scores: Tensor) -> Tensor:
        """`[run, component]`: the share of each marginal that lies below `scores[run, :]`."""
        sds = torch.linalg.inv_ex(self.factor).inverse.norm(dim=2)
        below = torch.special.ndtr((scores[:, None] - self.mean) / sds)
        return (self.log_weights.exp()[..., None] * below).sum(dim=1)


class _Shelf(NamedTuple):
    """Timelines of about the same length, padded to `[line, place]`. A body has one timeline."""

    tokens: Tensor  # each place's token; padding repeats the last
    reverse: Tensor  # the places of each line in reverse, with the padding still at the end
    bias: Tensor  # [line, head, place, place], for attention


class _Timelines(NamedTuple):
    line: Tensor  # each token's run × body
    lengths: Tensor
    shelves: list[_Shelf]
    slot: Tensor  # each token's place in all the shelves, laid end to end

    def mapped(self, function: Callable[[Tensor, _Shelf], Tensor], tokens: Tensor) -> Tensor:
        """Applies a function of `[line, place, :]` to each shelf of `tokens[token, :]`."""
        results = [function(_taken(tokens, shelf.tokens), shelf) for shelf in self.shelves]
        return _taken(torch.cat([each.flatten(0, 1) for each in results]), self.slot)


def _timelines(line: Array, time: Array, count: int, device: torch.device) -> _Timelines:
    lengths = np.bincount(line, minlength=count)
    firsts, sizes = np.cumsum(lengths) - lengths, np.ceil(np.log2(np.maximum(lengths, 8)))
    shelves, slot, used = [], np.empty(len(line), np.intp), 0
    for size in np.unique(sizes[lengths > 0]):
        own = (sizes == size) & (lengths > 0)
        place, last = np.arange(lengths[own].max()), lengths[own, None] - 1
        tokens, real = firsts[own, None] + np.minimum(place, last), place <= last
        slot[tokens[real]] = used + np.flatnonzero(real)
        used += tokens.size
        lag = (time[tokens][:, None] - time[tokens][..., None]).astype(np.float32)
        far, side = np.log1p(np.abs(lag)), 4 * np.tanh(2 * lag)
        # The four heads start by looking ahead, back, nearby and everywhere.
        bias = np.stack([side - 2 * far, -side - 2 * far, -far, 0 * far], axis=1)
        bias = np.where(real[:, None, None], bias, np.float32(-np.inf))
        reverse = np.where(real, last - place, place) + len(place) * np.arange(own.sum())[:, None]
        shelves.append(_Shelf(*(sent(each, device) for each in (tokens, reverse, bias))))
    return _Timelines(sent(line, device), sent(lengths, device), shelves, sent(slot, device))


class _Attention(nn.Module):
    """Self-attention along each timeline."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(width, 3 * width)
        self.merge = nn.Linear(width, width)

    def forward(self, tokens: Tensor, lines: _Timelines) -> Tensor:
        return self.merge(lines.mapped(self._attend, self.project(tokens)))

    @staticmethod
    def _attend(projected: Tensor, shelf: _Shelf) -> Tensor:
        parts = projected.unflatten(2, (3, shelf.bias.shape[1], -1)).unbind(2)
        query, key, value = (part.transpose(1, 2) for part in parts)
        mixed = functional.scaled_dot_product_attention(query, key, value, shelf.bias)
        return mixed.transpose(1, 2).flatten(2)


class _Recurrence(nn.Module):
    """One GRU forwards along each timeline, and one backwards."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.forwards = nn.GRU(width, width // 2, batch_first=True)
        self.backwards = nn.GRU(width, width // 2, batch_first=True)
        self.merge = nn.Linear(width, width)

    def forward(self, tokens: Tensor, lines: _Timelines) -> Tensor:
        return self.merge(lines.mapped(self._recur, tokens))

    def _recur(self, tokens: Tensor, shelf: _Shelf) -> Tensor:
        back = self.backwards(_taken(tokens.flatten(0, 1), shelf.reverse))[0]
        return torch.cat([self.forwards(tokens)[0], _taken(back.flatten(0, 1), shelf.reverse)], 2)


KINDS = {"transformer": _Attention, "gru": _Recurrence}


class _Layer(nn.Module):
    """Mixes each body's tokens over time, and then across contacts and the other edges."""

    def __init__(self, kind: str, width: int) -> None:
        super().__init__()
        self.over_time = KINDS[kind](width)
        self.own, self.twin, self.tied = (nn.Linear(width, width) for _ in range(3))
        self.merge = nn.Linear(width, width)

    def forward(self, tokens: Tensor, lines: _Timelines, twin: Tensor, links: Tensor) -> Tensor:
        tokens = tokens + self.over_time(_normal(tokens), lines)
        normal = _normal(tokens)
        bodies = normal.new_zeros(len(lines.lengths), normal.shape[1])
        bodies = bodies.index_add(0, lines.line, normal) / (lines.lengths[:, None] + 1)
        tied = self.tied(links @ bodies.unflatten(0, (-1, len(links)))).flatten(0, 1)
        mixed = self.own(normal) + self.twin(_taken(normal, twin))
        return tokens + self.merge(functional.silu(mixed + _taken(tied, lines.line)))


class Network(nn.Module):
    """Maps evidence to a posterior over the scores. Make one with `blank_network`."""

    def __init__(self, kind: str, width: int, depth: int, features: int, restarts: int) -> None:
        super().__init__()
        self.restarts = restarts
        self.embed = nn.Sequential(
            nn.Linear(features, 2 * width), nn.SiLU(), nn.Linear(2 * width, width)
        )
        self.layers = nn.ModuleList(_Layer(kind, width) for _ in range(depth))
        self.context = nn.Linear(width, width)
        self.detail = nn.Linear(READING_FEATURES + len(Channel), width)
        self.verdict = nn.Linear(width, 2 * len(Channel))
        if restarts > 1:
            self.verdict_on_restart = nn.Linear(width, 2)

    def forward(self, evidence: Evidence) -> Parts:
        """One Gaussian for each restart. Several are joined by the prior, in case all are wrong."""
        runs, own = len(evidence.scores) // self.restarts, slice(evidence.hidden, None)
        hidden = self._hidden(evidence) if len(evidence.tokens.run) else None
        mean, factor = self._gaussians(evidence, hidden)
        # The last block of a precision's factor is that of the last components' marginal.
        mean, factor = (
            each.unflatten(0, (runs, -1)) for each in (mean[:, own], factor[:, own, own])
        )
        if evidence.odds is None or hidden is None:
            return Parts(mean.new_zeros(runs, 1), mean, factor)
        summary = hidden.unflatten(0, (runs, self.restarts, -1)).mean(dim=2)
        sharpness, trust = self.verdict_on_restart(summary).double().unbind(dim=2)
        gap, copies = self._sent(evidence.odds).unflatten(0, (runs, -1)).unbind(dim=2)
        shares = (-_TAILS * torch.log1p(gap / _TAILS) * sharpness.exp() - copies).log_softmax(dim=1)
        kept, lost = (shares + functional.logsigmoid(sign * (trust + _TRUST)) for sign in (1, -1))
        identity = _identity(factor).expand_as(factor[:, :1])
        return Parts(
            torch.cat([kept, lost.logsumexp(dim=1, keepdim=True)], dim=1),
            torch.cat([mean, torch.zeros_like(mean[:, :1])], dim=1),
            torch.cat([factor, identity], dim=1),
        )

    def _gaussians(self, evidence: Evidence, hidden: Tensor | None) -> tuple[Tensor, Tensor]:
        """`mean[run, component]`, and the lower Cholesky factor of the precision.

        A message is a row w·slopes·(scores − first fit) = w·residual + shift with unit noise.
        The network chooses w and the shift, and never the slopes, so a direction in which no
        message slopes keeps its prior.
        """
        messages, first = evidence.messages, self._sent(evidence.scores)
        runs, unknowns = first.shape
        place = ranks(messages.run)
        rows = first.new_zeros(runs, place.max(initial=0) + 1, unknowns + 1)
        if len(place) and hidden is not None:
            gain, shift = self._verdicts(evidence.messages, hidden).double().unbind(dim=1)
            residual, slopes = map(self._sent, (messages.residual, messages.slopes))
            gain = gain - torch.log1p((residual / 4) ** 2) - 0.3
            weight = (_MOST_GAIN - functional.softplus(_MOST_GAIN - gain)).exp()
            said = torch.column_stack([weight[:, None] * slopes, weight * residual + shift])
            rows = rows.index_put((self._sent(messages.run), self._sent(place)), said)
        gram = rows.mT @ rows
        information, pull = gram[:, :-1, :-1], gram[:, :-1, -1:] - first[..., None]
        precision = information + _identity(information)
        factor = torch.linalg.cholesky_ex(precision, check_errors=gram.is_cpu).L  # a check waits
        half = torch.linalg.solve_triangular(factor, pull, upper=False)
        step = torch.linalg.solve_triangular(factor.mT, half, upper=True)
        return first + step[..., 0], factor

    def _hidden(self, evidence: Evidence) -> Tensor:
        tokens, bodies = evidence.tokens, len(evidence.links)
        line = tokens.run * bodies + tokens.body
        hidden = self.embed(self._sent(tokens.features))
        lines = _timelines(line, tokens.time, len(evidence.scores) * bodies, hidden.device)
        twin, links = self._sent(tokens.twin), self._sent(evidence.links)
        for layer in self.layers:
            hidden = layer(hidden, lines, twin, links)
        return _normal(hidden)

    def _verdicts(self, messages: Messages, hidden: Tensor) -> Tensor:
        channels = np.eye(len(Channel), dtype=np.float32)[messages.channel]
        detail = self.detail(self._sent(np.hstack([messages.features, channels])))
        context = _taken(self.context(hidden), self._sent(messages.token))
        verdicts = self.verdict(functional.silu(context + detail)).reshape(-1, 2)
        return _taken(verdicts, self._sent(np.flatnonzero(channels)))

    def _sent(self, array: Array) -> Tensor:
        return sent(array, self.verdict.weight.device)


def sent(array: Array, device: torch.device | str) -> Tensor:
    """On the `device`, without waiting for the work that is queued there."""
    return torch.from_numpy(array).to(device, non_blocking=True)


def blank_network(kind: str, width: int, depth: int, features: int, restarts: int) -> Network:
    """A network whose weights are yet to be set. Making it leaves torch's generator alone."""
    with torch.device("meta"):
        network = Network(kind, width, depth, features, restarts)
    return network.float().to_empty(device="cpu")


def randomise(
    network: nn.Module,
    rng: np.random.Generator,
    *,
    gain: float = 1.0,
    silent: tuple[str, ...] = ("verdict",),
) -> None:
    """Starting weights, which are zero in the `silent` layers.

    With those of a `Network`, every message counts for a little less than it claims.
    """
    for name, weights in network.named_parameters():
        zero = weights.ndim == 1 or name.startswith(silent)
        bound = 0.0 if zero else gain * weights[0].numel() ** -0.5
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


def _identity(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def _normal(tokens: Tensor) -> Tensor:
    return functional.layer_norm(tokens, tokens.shape[-1:])


def _taken(rows: Tensor, index: Tensor) -> Tensor:
    """`rows[index]`, with a quicker gradient."""
    return rows.index_select(0, index.flatten()).unflatten(0, index.shape)
