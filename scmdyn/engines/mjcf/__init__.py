"""The engine of a scene that was read from a MuJoCo model."""
