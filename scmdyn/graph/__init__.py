"""Declaring a system: parts, unknowns, interventions and the scene as flat arrays."""
