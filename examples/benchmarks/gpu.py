"""The work that takes a `device`, on a CUDA device and on one CPU thread, in wall time."""

import argparse
from collections.abc import Callable
from functools import partial
from time import perf_counter

import numpy as np
import torch
from loky import ProcessPoolExecutor
from results import save
from standard import standard_scene, standard_scm
from training_step import FRAME, box, starts

from scmdyn.engines.differentiable.engine import DifferentiableEngine

WORKERS = 8


def seconds(work: Callable[[], object]) -> float:
    start = perf_counter()
    work()
    torch.cuda.synchronize()
    return perf_counter() - start


def row(name: str, cpu: float, gpu: float) -> dict[str, str]:
    return {
        "Work": name,
        "One CPU thread": f"{cpu:.3g} s",
        torch.cuda.get_device_name(): f"{gpu:.3g} s",
        "Times as fast": f"{cpu / gpu:.2g}",
    }


def training_step(state: np.ndarray, device: str) -> None:
    engine = DifferentiableEngine(box())
    values = torch.tensor(engine.scene.known, device=device, requires_grad=True)
    first = torch.tensor(state, device=device)
    states = engine.rollout(values.expand(len(state), -1), first, FRAME * np.arange(5))
    states.square().mean().backward()


def engine() -> None:
    rng = np.random.default_rng(0)
    for batches in (1, 10, 100):
        state = np.concatenate([starts(rng) for _ in range(batches)])
        times = [
            np.median([seconds(partial(training_step, state, device)) for _ in range(5)])
            for device in ("cpu", "cuda")
        ]
        save("gpu", row(f"A training step of {len(state):,} runs", *times))


def encoder() -> None:
    like = standard_scene(standard_scm(), 0)[0]

    def train(device: str, simulations: int | None = None) -> None:
        standard_scm().amortize(like, simulations=simulations, executor=pool, device=device, seed=0)

    standard_scm().amortize(like, simulations=100, seed=0)  # compiles the engine
    with ProcessPoolExecutor(WORKERS) as pool:
        train("cuda", 2000)  # starts the workers and CUDA
        times = [seconds(partial(train, device)) for device in ("cpu", "cuda")]
    save("gpu", row(f"`amortize`, with {WORKERS} processes that simulate", *times))


if __name__ == "__main__":
    works = {"engine": engine, "encoder": encoder}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=works)
    torch.set_num_threads(1)
    works[parser.parse_args().work]()
