"""Counterfactual forecasts, with bands, for mechanical systems."""

import lazy_loader as _lazy_loader

# The public names are listed in __init__.pyi. Each is imported on first use.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
