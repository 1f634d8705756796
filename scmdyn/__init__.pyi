from . import systems
from ._errors import InferenceWarning, InputError
from .baselines.forecasters import CoPhyNet, TransCoPhy
from .calibration import Calibration
from .forecast import Forecast
from .graph.changes import scale, shift
from .graph.choices import OneOf
from .graph.maybe import Maybe
from .graph.variables import Input, NeuralRate, Variable
from .io.arrays import trajectory
from .io.cophy import read_cophy
from .io.loading import load
from .io.markers.bodies import from_markers
from .io.mjcf import read_mjcf
from .io.tables.reader import read_tracks
from .io.tracking.tracker import track_video
from .io.video.camera import Camera
from .io.video.derenderer import Derenderer
from .parameters.causal_priors import CausalPrior
from .parameters.computed import Computed
from .parameters.declared import Shared
from .physics.ball import Ball
from .physics.contact import Contact
from .physics.curve import Curve
from .physics.driven import Driven
from .physics.force import Force
from .physics.joint import Joint
from .physics.neural import NeuralContact, NeuralForce
from .physics.pivot import Pivot
from .physics.rod import Rod
from .physics.segment import Segment
from .physics.sink import Sink
from .physics.solids import Box, Cylinder
from .physics.spring import Spring
from .physics.table import Table
from .physics.wall import Wall
from .plots.footage import plot_tracks
from .questions import outcomes
from .questions.attribution import Attribution, attribute
from .questions.blame import blame
from .questions.chain import contact_chain
from .questions.change import Change, what_changed
from .questions.latents import score_latents
from .questions.proposal import Proposal, what_would_it_take
from .scm import SCM
from .world import World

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
    "Computed",
    "Contact",
    "Curve",
    "Cylinder",
    "Derenderer",
    "Driven",
    "Force",
    "Forecast",
    "InferenceWarning",
    "Input",
    "InputError",
    "Joint",
    "Maybe",
    "NeuralContact",
    "NeuralForce",
    "NeuralRate",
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
    "Variable",
    "Wall",
    "World",
    "attribute",
    "blame",
    "contact_chain",
    "from_markers",
    "load",
    "outcomes",
    "plot_tracks",
    "read_cophy",
    "read_mjcf",
    "read_tracks",
    "scale",
    "score_latents",
    "shift",
    "systems",
    "track_video",
    "trajectory",
    "what_changed",
    "what_would_it_take",
]
