"""Counterfactual forecasts, with bands, for mechanical systems."""

from scmdyn import systems
from scmdyn._errors import InferenceWarning, InputError
from scmdyn.forecast import Forecast
from scmdyn.graph.changes import scale, shift
from scmdyn.graph.neural import NeuralContact, NeuralForce
from scmdyn.graph.parts import Ball, Contact, Force, Joint, Pivot, Rod, Shared, Spring, Wall
from scmdyn.io.arrays import trajectory
from scmdyn.io.tables import read_tracks
from scmdyn.scm import SCM
from scmdyn.world import World

__all__ = [
    "SCM",
    "Ball",
    "Contact",
    "Force",
    "Forecast",
    "InferenceWarning",
    "InputError",
    "Joint",
    "NeuralContact",
    "NeuralForce",
    "Pivot",
    "Rod",
    "Shared",
    "Spring",
    "Wall",
    "World",
    "read_tracks",
    "scale",
    "shift",
    "systems",
    "trajectory",
]
