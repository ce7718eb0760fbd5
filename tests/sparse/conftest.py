"""The system on which the solvers are tested."""

import pytest

from lanework.sparse import gallery
from tests.sparse.support import SIZE, noise


@pytest.fixture
def A():
    return gallery.poisson(7, variable=True)


@pytest.fixture
def b():
    return noise(SIZE)
