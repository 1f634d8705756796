"""Fills numba's cache, so that the workers of the tests do not each compile the same code."""

import numpy as np
from scenes import relay, three_balls

import scmdyn as sd

if __name__ == "__main__":
    three_balls().abduct(relay(three_balls()), draws=100, seed=0)
    sd.systems.chained_pendulums(2).simulate(np.arange(3) / 5, seed=0)
    sd.systems.block_tower(2).simulate(np.arange(3) / 5, seed=0)
