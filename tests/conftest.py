import os
import sys
from pathlib import Path

import pytest

import eofx  # noqa: F401 (registers the .eof accessor)

# For the workers that run the tests: idle threads of BLAS would spin on each other's cores.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


class ClosingFigures:
    """A plugin, so that it also follows the examples in docstrings."""

    def pytest_runtest_teardown(self):
        if "matplotlib.pyplot" in sys.modules:
            sys.modules["matplotlib.pyplot"].close("all")


def pytest_configure(config):
    config.pluginmanager.register(ClosingFigures())


@pytest.fixture(scope="session")
def shared():
    """The folder of real data beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("the real data in ../shared/data are absent")
    return SHARED
