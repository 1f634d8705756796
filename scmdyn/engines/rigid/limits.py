"""Which MuJoCo the rigid engine needs."""

from importlib.util import find_spec

#: The one series of releases whose C library the engine is known to fit, as in pyproject.toml.
SERIES = "4.2"
INSTALL = f'Run: pip install "mujoco=={SERIES}.*"'


def check_installed() -> None:
    if find_spec("mujoco") is None:
        raise ImportError(f"Boxes, cylinders and MJCF models need MuJoCo. {INSTALL}")
    import mujoco

    if not mujoco.__version__.startswith(f"{SERIES}."):
        raise ImportError(
            f"Boxes, cylinders and MJCF models need MuJoCo {SERIES}, and this is "
            f"{mujoco.__version__}. {INSTALL}"
        )
