"""Abduction that restarts the equations from the measured path, and needs no derivatives."""
