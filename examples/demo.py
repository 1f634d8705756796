"""Five balls collide in a box. What would have happened had ball 2 weighed 3?"""

from pathlib import Path

import numpy as np
import pyro.distributions as dist

import scmdyn as sd

masses = [1.0] + [dist.LogNormal(0.0, 0.5)] * 4  # a number is known, a distribution is not
bounce = sd.Shared("bounce", dist.Uniform(0.6, 0.99))
scm = sd.systems.bouncing_balls(5, radius=0.1, mass=masses, restitution=bounce)

print("Simulating five balls, and asking what would have happened had ball 2 weighed 3.")
truth = scm.simulate(np.arange(60) * 0.01, noise=0.005, seed=1)
factual = truth[["position"]]

world = scm.abduct(factual, seed=0)
forecast = world.do(mass={2: 3.0}).predict()

print(world)
print(f"The true masses are {truth.mass.values.round(3)}, and bounce is {truth.bounce:.3f}.")
output = Path("output/demo.png")
output.parent.mkdir(exist_ok=True)
forecast.plot().figure.savefig(output, dpi=110)
print(f"Wrote {output}.")
