import numpy as np
import pytest

from daskdeconv.simulate.spots import simulate_slide


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture(scope="session")
def slide():
    return simulate_slide(400, 300, 4, depth=800, seed=3)
