"""Counterfactual forecasts, with bands, for mechanical systems."""

from scmdyn._errors import InferenceWarning, InputError
from scmdyn.graph.parts import Ball, Contact, Force, Joint, Pivot, Rod, Shared, Spring, Wall

__all__ = [
    "Ball",
    "Contact",
    "Force",
    "InferenceWarning",
    "InputError",
    "Joint",
    "Pivot",
    "Rod",
    "Shared",
    "Spring",
    "Wall",
]
