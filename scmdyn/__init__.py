"""Counterfactual forecasts, with bands, for mechanical systems."""

from scmdyn import systems
from scmdyn._errors import InferenceWarning, InputError
from scmdyn.graph.changes import scale, shift
from scmdyn.graph.neural import NeuralContact, NeuralForce
from scmdyn.graph.parts import Ball, Contact, Force, Joint, Pivot, Rod, Shared, Spring, Wall
from scmdyn.scm import SCM

__all__ = [
    "SCM",
    "Ball",
    "Contact",
    "Force",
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
    "scale",
    "shift",
    "systems",
]
