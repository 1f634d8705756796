"""The engine of a scene that has variables and no bodies."""
