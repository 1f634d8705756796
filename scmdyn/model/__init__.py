"""The state-space model: what is random and how, and the Pyro program that it gives."""
