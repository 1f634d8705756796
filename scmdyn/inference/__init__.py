"""The Pyro model, its encoder, refinement and diagnostics."""
