"""The rigid engine: boxes, cylinders and balls in three axes, on MuJoCo."""
