"""Engines: a scene, parameters and a state go in, and trajectories come out."""
