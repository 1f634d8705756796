"""Rigid bodies from the markers on them. Start at `bodies.py`.

Functions take `markers[time, marker, axis]`, with NaN for what was not seen.
"""
