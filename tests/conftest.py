import os
from pathlib import Path

import matplotlib
import pytest
from hypothesis import HealthCheck, settings

matplotlib.use("Agg")
settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=15,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data_folder():
    if "SCMDYN_DATA" not in os.environ:
        pytest.skip("set SCMDYN_DATA to the folder of reference data to run this test")
    return Path(os.environ["SCMDYN_DATA"])
