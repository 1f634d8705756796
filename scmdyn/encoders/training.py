"""Trains an encoder by forward KL: the log density that it gives the scores behind each run."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from scmdyn._arguments import checked_count
from scmdyn._arrays import Array
from scmdyn._errors import InputError, not_among
from scmdyn.encoders.amortized import Encoder
from scmdyn.encoders.evidence import Evidence, batch_size
from scmdyn.encoders.flights import flight_unknowns
from scmdyn.encoders.network import KINDS, Network, blank_network, one_thread, randomise
from scmdyn.encoders.novelty import contents_of, ranges_of
from scmdyn.encoders.simulations import Example, Lesson, example_of, lesson
from scmdyn.encoders.tracks import Tracks
from scmdyn.encoders.views import relaxed
from scmdyn.graph.scene import Scene
from scmdyn.model.run import Run

_WIDTH, _DEPTH = 48, 2
_RUNS_A_LESSON = 128
_RUNS_A_STEP = 32
_LESSONS_AHEAD = 16  # how many are asked for at once, which bounds the memory
_MOST_EXAMPLES = 256
_LEARNING_RATE = 4e-3
_WARM_UP = 2000  # runs over which the rate rises, so that a short training does no harm
_WORK = 12_000_000  # body-frames simulated by default
_RIGID_RUNS = 10_000  # by default, of a scene whose rollouts take milliseconds

Map = Callable[..., Iterable[Any]]


def train_encoder(
    like: Sequence[Run],
    *,
    kind: str,
    simulations: int | None,
    seed: np.random.SeedSequence,
    simulate_map: Map = map,
    earlier: Encoder | None = None,
) -> Encoder:
    """An encoder for runs like `like`, which share a scene. It starts from `earlier`'s weights.

    `simulate_map(function, tasks)` must give `function(task)` for each task in order, as `map`
    and an executor's `map` do. Both can be pickled. The weights depend on the seed alone.
    """
    if not isinstance(kind, str) or kind not in KINDS:
        raise not_among("encoder", kind, KINDS)
    if not like:
        raise InputError("The encoder needs a run to imitate. Pass at least one.")
    first = Tracks.of(like[:1])
    usual = min(_default(first), _RIGID_RUNS if like[0].scene.rigid else _default(first))
    total = usual if simulations is None else checked_count("simulations", simulations)
    # Spawning would change the caller's sequence, and with it the next call's result.
    rng = np.random.default_rng(seed.generate_state(4))
    network = blank_network(kind, _WIDTH, _DEPTH)
    randomise(network, rng)
    if earlier is not None:
        network = deepcopy(earlier.network)
    tasks = _tasks(like, total, batch_size(first, _RUNS_A_LESSON), rng)
    optimiser = torch.optim.Adam(network.parameters(), betas=(0.9, 0.98), fused=True)
    traits, done = [], 0
    bar = tqdm(total=total, desc="Training the encoder", unit="run", disable=None, leave=False)
    with bar, one_thread(), torch.enable_grad():
        for taught in _lessons(tasks, simulate_map):
            traits.append(taught.traits)
            for start in range(0, len(taught.scores), _RUNS_A_STEP):
                scores = taught.scores[start : start + _RUNS_A_STEP]
                middle = done + len(scores) / 2
                rate = _LEARNING_RATE * min(middle / _WARM_UP, 1 - middle / total)
                optimiser.param_groups[0]["lr"] = rate
                _step(
                    network, optimiser, taught.evidence.of_runs(start, start + len(scores)), scores
                )
                done += len(scores)
                bar.update(len(scores))
    if done < total / 2:
        raise InputError(
            f"Only {done} of {total} simulated runs could be integrated: the motion is too stiff "
            "or too fast for the frames. Check the units and priors of springs, masses and forces."
        )
    settings = {
        "kind": kind,
        "width": _WIDTH if earlier is None else earlier.settings["width"],
        "depth": _DEPTH if earlier is None else earlier.settings["depth"],
        "simulations": done + (0 if earlier is None else earlier.settings["simulations"]),
        "ranges": ranges_of(np.concatenate(traits)),
        "contents": contents_of(like[0].scene),
    }
    network.zero_grad()
    return Encoder(network, settings)


def _default(tracks: Tracks) -> int:
    """A number of runs that takes about the same time whatever their size."""
    cost = len(tracks.scene.bodies) * max(len(tracks.time), 50)
    flown = len(flight_unknowns(tracks.scene, tracks.prior))
    return int(np.clip(_WORK // (cost * (3 + flown if flown else 1)), 500, 100_000))


_Task = tuple[Scene, list[Example], int, np.random.SeedSequence]


def _tasks(like: Sequence[Run], total: int, size: int, rng: np.random.Generator) -> list[_Task]:
    """Each lesson copies a group of the runs that have the same frames and the same bodies."""
    chosen = rng.permutation(len(like))[:_MOST_EXAMPLES]
    examples = [example_of(like[index]) for index in chosen]
    keys = [(each.time.tobytes(), each.present.any(axis=0).tobytes()) for each in examples]
    groups: dict[tuple[bytes, bytes], list[Example]] = {}
    for key, example in zip(keys, examples, strict=True):
        groups.setdefault(key, []).append(example)
    if len(groups) > 1:
        size = min(size, _RUNS_A_STEP)
    counts = np.diff([*range(0, total, size), total]).tolist()
    seeds = np.random.SeedSequence(rng.integers(2**63, size=2)).spawn(len(counts))
    scene = relaxed(like[0].scene)
    return [
        (scene, groups[keys[index % len(keys)]], count, seed)
        for index, (count, seed) in enumerate(zip(counts, seeds, strict=True))
    ]


def _simulate(task: _Task) -> Lesson | None:
    return lesson(*task)


def _lessons(tasks: list[_Task], simulate_map: Map) -> Iterator[Lesson]:
    for start in range(0, len(tasks), _LESSONS_AHEAD):
        found = simulate_map(_simulate, tasks[start : start + _LESSONS_AHEAD])
        yield from (each for each in found if each is not None)


def _step(
    network: Network, optimiser: torch.optim.Optimizer, evidence: Evidence, scores: Array
) -> None:
    if not len(evidence.messages.run):
        return
    optimiser.zero_grad()
    mean, factor = network(evidence)
    _surprise(mean, factor, torch.from_numpy(scores)).mean().backward()
    if torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True).isfinite():
        optimiser.step()


def _surprise(mean: Tensor, factor: Tensor, scores: Tensor) -> Tensor:
    """The negative log density of each run's scores, less a constant."""
    whitened = ((scores - mean)[:, None] @ factor)[:, 0]
    return whitened.square().sum(dim=1) / 2 - factor.diagonal(dim1=1, dim2=2).log().sum(dim=1)
