"""Counterfactual forecasts, with bands, for mechanical systems."""

from scmdyn import systems
from scmdyn._errors import InferenceWarning, InputError
from scmdyn.calibration import Calibration
from scmdyn.forecast import Forecast
from scmdyn.forecasters import CoPhyNet, TransCoPhy
from scmdyn.graph.causal_priors import CausalPrior
from scmdyn.graph.changes import scale, shift
from scmdyn.graph.choices import OneOf
from scmdyn.graph.driven import Driven
from scmdyn.graph.neural import NeuralContact, NeuralForce
from scmdyn.graph.parts import Ball, Contact, Force, Joint, Pivot, Rod, Shared, Spring, Wall
from scmdyn.graph.segment import Segment
from scmdyn.graph.sink import Sink
from scmdyn.graph.solids import Box, Cylinder
from scmdyn.graph.table import Table
from scmdyn.io.arrays import trajectory
from scmdyn.io.cophy import read_cophy
from scmdyn.io.saved.files import load
from scmdyn.io.tables import read_tracks
from scmdyn.io.video.camera import Camera
from scmdyn.io.video.derenderer import Derenderer
from scmdyn.questions import outcomes
from scmdyn.questions.attribution import Attribution, attribute
from scmdyn.questions.blame import blame
from scmdyn.questions.chain import contact_chain
from scmdyn.questions.change import Change, what_changed
from scmdyn.questions.latents import score_latents
from scmdyn.questions.proposal import Proposal, what_would_it_take
from scmdyn.scm import SCM
from scmdyn.world import World

__all__ = [
    "SCM",
    "Attribution",
    "Ball",
    "Box",
    "Calibration",
    "Camera",
    "CausalPrior",
    "Change",
    "CoPhyNet",
    "Contact",
    "Cylinder",
    "Derenderer",
    "Driven",
    "Force",
    "Forecast",
    "InferenceWarning",
    "InputError",
    "Joint",
    "NeuralContact",
    "NeuralForce",
    "OneOf",
    "Pivot",
    "Proposal",
    "Rod",
    "Segment",
    "Shared",
    "Sink",
    "Spring",
    "Table",
    "TransCoPhy",
    "Wall",
    "World",
    "attribute",
    "blame",
    "contact_chain",
    "load",
    "outcomes",
    "read_cophy",
    "read_tracks",
    "scale",
    "score_latents",
    "shift",
    "systems",
    "trajectory",
    "what_changed",
    "what_would_it_take",
]
