"""The shot missed. Why, and what would have sunk it?

    python examples/billiards.py [draws]

A cue strikes the white ball, which sends the red towards a corner pocket. On its way the red
brushes the yellow, and misses. The run is simulated, so an answer can be tried on the true table.
"""

import sys
from itertools import combinations
from pathlib import Path

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pyro.distributions as dist

import scmdyn as sd

draws = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
LENGTH, WIDTH, JAW = 1.6, 0.8, 0.075  # metres

# Nobody has measured the cloth, the cushions or the tip.
cloth = sd.Table(
    sliding=sd.Shared("sliding", dist.LogNormal(np.log(0.2), 0.3)),
    rolling=sd.Shared("rolling", dist.LogNormal(np.log(0.015), 0.4)),
)
cushion = sd.Contact(sd.Shared("cushion", dist.Uniform(0.6, 0.95)), friction=0.15)
clack = sd.Contact(sd.Shared("clack", dist.Uniform(0.85, 1.0)))

graph, balls = nx.Graph(), {"white": (0.4, 0.25), "yellow": (1.245, 0.676), "red": (1.0, 0.5)}
graph.add_nodes_from(balls, part=(sd.Ball(radius=0.028, mass=0.17, inertia=0.4), cloth))
graph.add_edges_from(combinations(balls, 2), part=clack)
corners = np.array([(0, 0), (LENGTH, 0), (LENGTH, WIDTH), (0, WIDTH)])
for i, (corner, ahead) in enumerate(zip(corners, np.roll(corners, -1, axis=0), strict=True)):
    jaw = JAW * np.sign(ahead - corner)
    graph.add_node(f"cushion {i}", part=sd.Segment(corner + jaw, ahead - jaw))
    graph.add_node(f"pocket {i}", part=sd.Sink(corner, radius=0.06))
    for ball in balls:
        graph.add_edge(ball, f"cushion {i}", part=cushion)
        graph.add_edge(ball, f"pocket {i}", part=sd.Contact(0.0))

aim = np.array([0.55, 0.225]) / np.hypot(0.55, 0.225)
stroke = [0.0, 0.2], [balls["white"] - 0.16 * aim, balls["white"] + 0.02 * aim]
graph.add_node("cue", part=sd.Driven(stroke, radius=0.006))
graph.add_edge("cue", "white", part=sd.Contact(sd.Shared("tip", dist.Uniform(0.5, 0.9))))
scm = sd.SCM(graph)

# What a camera at 50 frames a second saw, to a millimetre.
truth = {"sliding": 0.22, "rolling": 0.018, "cushion": 0.8, "clack": 0.94, "tip": 0.75}
time, start = np.arange(150) / 50, {"position": balls, "velocity": (0, 0), "shared": truth}
run = scm.simulate(time, **start, noise=0.001, seed=0)[["position", "present"]]

world = scm.abduct(run, draws=draws, seed=0)
sunk = sd.outcomes.sunk("red")
print(world, f"\nThe red is sunk with probability {world.predict().probability(sunk):.2f}.")

print("\nWhat made it miss?")
causes = ["yellow", "cushion 1", "cushion 2"]
blamed = sd.blame(world, lambda draws: ~sunk(draws), causes, about=["red"])
print(blamed.round(2))

print("\nWhat does the shot hang on?")
vary = dict.fromkeys(["driven_pace", "position[yellow]", "sliding", "rolling", "cushion"])
vary["driven_offset"] = (-0.0004, 0.0004)
attribution = sd.attribute(world, sunk, vary)
print(attribution)

print("\nWith the yellow where it lay, what stroke would have sunk it?")
change = sd.what_would_it_take(world, sunk, {"driven_offset": (-0.002, 0.002), "driven_pace": None})
print(change)
retried = scm.simulate(time, **start, **change)
print("On the true table the red is", "missed." if retried.present[-1, 2] else "sunk.")

figure, axes = plt.subplots(2, 2, figsize=(13, 8.4), layout="constrained")
scm.plot(run, axes[0, 0]).set_title("The shot", pad=26)
world.do(remove=["yellow"]).predict().plot(axes[0, 1]).set_title("Without the yellow", pad=26)
attribution.plot(axes[1, 0])
world.do(**change).predict().plot(axes[1, 1]).set_title("With the proposed stroke", pad=26)
Path("output").mkdir(exist_ok=True)
figure.savefig("output/billiards.png", dpi=110)
