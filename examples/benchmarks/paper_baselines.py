"""The forecasting paper's three baselines, written from its description of them.

Each maps `state[run, body, 4]` to the states of the next frames. As in the paper they see the
counterfactual runs alone, and Adam trains them on the absolute error over short windows.
"""

import copy
from time import process_time

import networkx as nx
import numpy as np
import torch
from paper_data import FRAME, system
from torch import nn

import scmdyn as sd
from scmdyn.engines.differentiable.engine import DifferentiableEngine
from scmdyn.graph.flatten import flatten

BATCH, CHECKS, WIDTH = 200, 12, 64


def mlp(inputs, outputs, activation, silent=True):
    """With `silent`, the output starts at zero."""
    layers = [nn.Linear(inputs, WIDTH), activation(), nn.Linear(WIDTH, WIDTH), activation()]
    layers.append(nn.Linear(WIDTH, outputs))
    if silent:
        nn.init.zeros_(layers[-1].weight), nn.init.zeros_(layers[-1].bias)
    return nn.Sequential(*layers)


def overlaps(name, position):
    """Whether each ball overlaps a wall, the floor or another ball, `[run, body]`."""
    if name.startswith("cp3"):
        return position[..., 1] < -0.9
    apart = torch.cdist(position, position) + torch.eye(position.shape[1])
    return ((position - 0.5).abs() > 0.4).any(-1) | (apart < 0.2).any(-1)


class CLNNwC(nn.Module):
    """A constrained Lagrangian network with the contact layer (Zhong, Dey and Chakraborty).

    It learns the masses, each contact's two values, and a potential of all coordinates. The
    potential has a linear term, so that it can be uniform gravity exactly, as ours can.
    """

    window, rate = 4, 1e-3

    def __init__(self, name, count, truth, touches=True):
        super().__init__()
        graph = system(name, count, mass=1.0, restitution=0.5, gravity=None).graph
        force = sd.Force(self.force)  # one call serves all bodies, so it sees every coordinate
        for body in range(count):
            graph.nodes[body]["part"] = graph.nodes[body]["part"], force
        if not touches:
            parts = nx.get_edge_attributes(graph, "part")
            graph.remove_edges_from(e for e, part in parts.items() if type(part) is sd.Contact)
        self.name, self.engine = name, DifferentiableEngine(flatten(graph, 2, "step"))
        parameters = self.engine.scene.parameters
        self.columns = {
            key: np.concatenate(list(parameters[key].columns.values()))
            for key in ("mass", "restitution", "friction")
            if key in parameters
        }
        self.physics = nn.ParameterDict({k: torch.zeros(len(c)) for k, c in self.columns.items()})
        self.physics["slope"] = torch.zeros(count, 2)
        self.potential = mlp(2 * count, 1, nn.Tanh)

    def force(self, state):
        """Minus the potential's gradient, by the chain rule."""
        first, _, second, _, last = self.potential
        one = first(state.position.flatten(1)).tanh()
        two = second(one).tanh()
        gradient = ((last.weight * (1 - two**2)) @ second.weight * (1 - one**2)) @ first.weight
        return -gradient.view_as(state.position) - 10 * self.physics["slope"] * state.mass

    def equations(self, runs):
        values = torch.tensor(self.engine.scene.known, dtype=torch.float32)
        for key, columns in self.columns.items():
            raw = self.physics[key]
            values[columns] = (raw / 2).exp() if key == "mass" else (1 + raw) / 2
        return self.engine.bind(values.expand(runs, -1))

    def forward(self, state, steps):
        return self.equations(len(state)).rollout(state, FRAME * np.arange(steps + 1))


class MLPCLNN(CLNNwC):
    """The same Lagrangian network, with a plain network for the jump in velocity at a contact."""

    rate = 5e-3

    def __init__(self, name, count, truth):
        super().__init__(name, count, truth, touches=False)
        self.jump = mlp(5 * count, 2 * count, nn.ReLU)

    def forward(self, state, steps):
        equations, states = self.equations(len(state)), [state]
        for _ in range(steps):
            position, velocity = equations.free_step(0.0, states[-1], FRAME).chunk(2, -1)
            touching = overlaps(self.name, position)[..., None]
            jump = self.jump(torch.cat([position, velocity, touching], -1).flatten(1))
            moved = touching if self.name.startswith("bp5") else touching.any(1, keepdim=True)
            states.append(torch.cat([position, velocity + moved * jump.view_as(velocity)], -1))
        return torch.stack(states, 1)


class InteractionNetwork(nn.Module):
    """IN-CP-SP (Battaglia et al.): messages between bodies, given the true physical values."""

    window, rate = 1, 5e-3

    def __init__(self, name, count, truth):
        super().__init__()
        mass = truth["counterfactual_mass"][0]
        contact = np.tile([truth["restitution"][0], truth["friction"][0]], (count, 1))
        place = np.arange(count) * name.startswith("cp3")  # in the chain
        self.own = torch.tensor(np.column_stack([mass / mass.mean(), contact, place])).float()
        self.name, self.others = name, ~torch.eye(count, dtype=torch.bool)
        self.relation = mlp(14, 16, nn.ReLU, silent=False)
        self.object = mlp(9 + 16, 2, nn.ReLU)
        self.physics = nn.ParameterDict()

    def forward(self, state, steps):
        receiver, sender = self.others.nonzero().T
        own, states = self.own.expand(len(state), -1, -1), [state]
        for _ in range(steps):
            position, velocity = states[-1].chunk(2, -1)
            ahead = position + FRAME * velocity
            apart = ahead[:, receiver] - ahead[:, sender]
            distance = apart.norm(dim=-1, keepdim=True)
            pair = [apart, velocity[:, receiver] - velocity[:, sender], distance, distance < 0.2]
            messages = self.relation(torch.cat([*pair, own[:, receiver], own[:, sender]], -1))
            effect = messages.unflatten(1, (len(self.own), -1)).sum(2)
            touching = overlaps(self.name, ahead)[..., None]
            change = self.object(torch.cat([position, velocity, touching, own, effect], -1))
            # A jump comes at the end of the frame, and a force acts throughout.
            moved = ahead + FRAME * change / 2 * ~touching
            states.append(torch.cat([moved, velocity + change], -1))
        return torch.stack(states, 1)


BASELINES = {"CLNNwC": CLNNwC, "MLP-CLNN": MLPCLNN, "IN-CP-SP": InteractionNetwork}


def train(model, runs, seconds, rng):
    """Trains on `runs[run, time, body, 4]` for that much CPU time, and keeps the best weights."""
    began = process_time()
    windows = torch.tensor(runs).float().unfold(1, model.window + 1, 1).movedim(-1, 2)
    held = round(0.15 * len(runs))
    training, validation = windows[held:].flatten(0, 1), windows[:held].flatten(0, 1)
    weights = [p for key, p in model.named_parameters() if not key.startswith("physics")]
    rates = model.rate, 0.05
    optimiser = torch.optim.Adam([{"params": weights}, {"params": model.physics.parameters()}])

    def loss(batch):
        return (model(batch[:, 0], model.window) - batch).abs().mean()

    least, best = np.inf, None
    for check in range(1, CHECKS + 1):
        while (spent := (process_time() - began) / seconds) < check / CHECKS:
            for group, rate in zip(optimiser.param_groups, rates, strict=True):
                group["lr"] = rate * (1 + np.cos(np.pi * spent)) ** 2 / 4
            optimiser.zero_grad()
            loss(training[rng.integers(len(training), size=BATCH)]).backward()
            if nn.utils.clip_grad_norm_(model.parameters(), 1.0).isfinite():
                optimiser.step()
            for key in {"restitution", "friction"}.intersection(model.physics):
                model.physics[key].data.clamp_(-1, 1)
        with torch.no_grad():
            if (error := float(loss(validation))) < least:
                least, best = error, copy.deepcopy(model.state_dict())
    model.load_state_dict(best)
    return model
