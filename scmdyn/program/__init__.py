"""The state-space model as a Pyro program, and its guides."""
