"""Trains an encoder by forward KL: the log density that it gives the scores behind each run."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from scmdyn._arguments import checked_count
from scmdyn._arrays import Array
from scmdyn._errors import InputError, not_among
from scmdyn.encoders.amortized import Encoder, network_for
from scmdyn.encoders.evidence import Evidence
from scmdyn.encoders.flights import flight_unknowns
from scmdyn.encoders.network import KINDS, Network, one_thread, randomise, sent
from scmdyn.encoders.novelty import contents_of, ranges_of
from scmdyn.encoders.readers import READERS, reader_for
from scmdyn.encoders.series import Series
from scmdyn.encoders.simulations import Example, Lesson, example_of, lesson, lesson_like
from scmdyn.encoders.states import States
from scmdyn.encoders.tracks import Tracks
from scmdyn.encoders.views import relaxed
from scmdyn.encoders.windows import variants
from scmdyn.model.run import Run

_WIDTH, _DEPTH = 48, 2
_RUNS_A_LESSON = 128
_RUNS_A_STEP = 32  # with each restart as a run
_RUNS_A_COPY = 16  # in a lesson that is read in windows, so that slow solids copy many runs
_LESSONS_AHEAD = 16  # how many are asked for at once, which bounds the memory
_MOST_EXAMPLES = 256
_LEARNING_RATE = 4e-3
_WARM_UP = 2000  # such runs over which the rate rises, so that a short training does no harm
_WORK = 12_000_000  # body-frames simulated by default
_STEPS_WORK = 2_000_000  # and series-frames times scores, where steps are read
_JUDGED = 200  # the last runs, each of which is a test of the network before it learns from that
_FEWEST_JUDGED = 20
_RIGID = 10  # about how many times longer a solid's frame takes
# Fitting a run costs more than learning from it, so a short training goes back to earlier ones.
_READINGS, _MOST_READINGS = 6_000, 8  # in all, and of each run
_REMEMBERED = 64  # batches, for that

Map = Callable[..., Iterable[Any]]
_Task = Callable[[], Lesson | None]


def train_encoder(
    like: Sequence[Run],
    *,
    kind: str,
    simulations: int | None,
    seed: np.random.SeedSequence,
    simulate_map: Map = map,
    earlier: Encoder | None = None,
    device: torch.device | str = "cpu",
) -> Encoder:
    """An encoder for runs like `like`, which share a scene. It starts from `earlier`'s weights.

    `simulate_map(function, tasks)` must give `function(task)` for each task in order, as `map`
    and an executor's `map` do. Both can be pickled. On the CPU, the weights depend on the seed
    alone. The host waits for another `device` only at the end, and simulates in the meantime.
    """
    if not isinstance(kind, str) or kind not in KINDS:
        raise not_among("encoder", kind, KINDS)
    if not like:
        raise InputError("The encoder needs a run to imitate. Pass at least one.")
    reader = reader_for(like[0].scene)
    first, restarts = READERS[reader].stacked(like[:1]), READERS[reader].restarts
    total = _default(first) if simulations is None else checked_count("simulations", simulations)
    # Spawning would change the caller's sequence, and with it the next call's result.
    rng = np.random.default_rng(seed.generate_state(4))
    network = network_for(reader, kind, _WIDTH, _DEPTH)
    randomise(network, rng)
    if earlier is not None and earlier.reader != reader:
        earlier = None
    if earlier is not None:
        network = deepcopy(earlier.network)
    network.to(device)
    size, each = READERS[reader].batch_size(first, _RUNS_A_LESSON), _RUNS_A_STEP // restarts
    tasks = (_tasks if reader == "contacts" else partial(_copies, reader))(like, total, size, rng)
    readings = 1 if reader == "contacts" else min(max(_READINGS // total, 1), _MOST_READINGS)
    earlier_batches = deque[tuple[Evidence, Tensor]](maxlen=_REMEMBERED * (readings > 1))
    optimiser = torch.optim.Adam(network.parameters(), betas=(0.9, 0.98), fused=True)
    traits, ranks, done = [], deque[Tensor](maxlen=_JUDGED), 0
    bar = tqdm(total=total, desc="Training the encoder", unit="run", disable=None, leave=False)
    with bar, one_thread(), torch.enable_grad():
        for taught in _lessons(tasks, simulate_map):
            traits.append(taught.traits)
            for start in range(0, len(taught.scores), each):
                scores = taught.scores[start : start + each]
                middle = done + len(scores) / 2
                rate = _LEARNING_RATE * min(
                    restarts * readings * middle / _WARM_UP, 1 - middle / total
                )
                optimiser.param_groups[0]["lr"] = rate
                evidence = taught.evidence.of_runs(
                    restarts * start, restarts * (start + len(scores))
                )
                earlier_batches.append(batch := (evidence, sent(scores, device)))
                ranks.append(_step(network, optimiser, *batch))
                for index in rng.permutation(len(earlier_batches))[: readings - 1]:
                    _step(network, optimiser, *earlier_batches[index])
                done += len(scores)
                bar.update(len(scores))
    if done < total / 2:
        raise InputError(
            f"Only {done} of {total} simulated runs could be integrated: the motion is too stiff "
            "or too fast for the frames. Check the units and priors of springs, masses and forces."
        )
    settings = {
        "kind": kind,
        "reader": reader,
        "width": _WIDTH if earlier is None else earlier.settings["width"],
        "depth": _DEPTH if earlier is None else earlier.settings["depth"],
        "simulations": done + (0 if earlier is None else earlier.settings["simulations"]),
        "ranges": ranges_of(READERS[reader].traits, np.concatenate(traits)),
        "coverage": _coverage(torch.cat(list(ranks))[-_JUDGED:].cpu().numpy()),
        "contents": contents_of(like[0].scene),
    }
    network.zero_grad()
    return Encoder(network.cpu(), settings)


def _default(tracks: Tracks | Series) -> int:
    """A number of runs that takes about the same time whatever their size."""
    if isinstance(tracks, States):
        cost = variants(tracks) * len(tracks.lattices) * len(tracks.time) * len(tracks.fields)
        return int(np.clip(_WORK // (cost * _RIGID if tracks.scene.rigid else cost), 500, 5_000))
    if isinstance(tracks, Series):
        cost = len(tracks.places[0]) * max(len(tracks.time), 50) * (tracks.width + 1)
        return int(np.clip(_STEPS_WORK // cost, 500, 5_000))
    cost = len(tracks.scene.bodies) * max(len(tracks.time), 50)
    flown = len(flight_unknowns(tracks.scene, tracks.prior))
    return int(np.clip(_WORK // (cost * (3 + flown if flown else 1)), 500, 100_000))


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
    scene = relaxed(like[0].scene)
    return [
        partial(lesson, scene, groups[keys[index % len(keys)]], *own)
        for index, own in enumerate(_shares(total, size, rng))
    ]


def _copies(
    reader: str, like: Sequence[Run], total: int, size: int, rng: np.random.Generator
) -> list[_Task]:
    """Each lesson copies one run, since each may have inputs of its own."""
    order = rng.permutation(len(like))
    size = min(size, _RUNS_A_COPY if reader == "windows" else _RUNS_A_STEP)
    return [
        partial(lesson_like, like[order[index % len(like)]], reader, *own)
        for index, own in enumerate(_shares(total, size, rng))
    ]


def _shares(
    total: int, size: int, rng: np.random.Generator
) -> Iterator[tuple[int, np.random.SeedSequence]]:
    """Each lesson's number of runs, and its seed."""
    counts = np.diff([*range(0, total, size), total]).tolist()
    seeds = np.random.SeedSequence(rng.integers(2**63, size=2)).spawn(len(counts))
    return zip(counts, seeds, strict=True)


def _simulate(task: _Task) -> Lesson | None:
    return task()


def _lessons(tasks: list[_Task], simulate_map: Map) -> Iterator[Lesson]:
    for start in range(0, len(tasks), _LESSONS_AHEAD):
        found = simulate_map(_simulate, tasks[start : start + _LESSONS_AHEAD])
        yield from (each for each in found if each is not None)


def _step(
    network: Network, optimiser: torch.optim.Optimizer, evidence: Evidence, truth: Tensor
) -> Tensor:
    """Gives the ranks of the true scores in the posterior that the network had before."""
    parts = network(evidence)
    if len(evidence.messages.run):
        optimiser.zero_grad()
        (-parts.heights(truth).logsumexp(dim=1).mean()).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        for weights in network.parameters():
            if weights.grad is not None:
                weights.grad.nan_to_num_(0.0)  # to skip the step, the host would have to wait
        optimiser.step()
    with torch.no_grad():
        return parts.ranks(truth)


def _coverage(ranks: Array) -> float | None:
    """Of 90% intervals, if there are enough runs to tell it."""
    enough = ranks.size and len(ranks) >= _FEWEST_JUDGED
    return float(np.mean((ranks > 0.05) & (ranks < 0.95))) if enough else None
