"""Learned forecasters from the literature, which declare no physics."""
