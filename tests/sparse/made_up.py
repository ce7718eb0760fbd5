"""Calibrations that no clock has had a part in."""

import numpy as np
import pytest

import lanework as lw
from lanework.sparse.model import store
from lanework.sparse.model.costs import Own


def bytes_only(device, bandwidth=1e9):
    """A device on which a product takes just as long as its bytes, and a conversion as ten."""
    speeds = store.built_in(device)
    nothing = speeds.of(np.full(len(speeds.flat()), 1e-30))
    nothing.kernels[:, Own._fields.index("bytes")] = 1
    nothing.conversions[:, 1] = 120 / bandwidth
    shared = nothing.shared._replace(memory=1 / bandwidth, sharpness=1, learned=1)
    return nothing._replace(shared=shared)


@pytest.fixture
def calibrate_as(monkeypatch, device):
    """Returns a function that gives the device a calibration, in this process only."""
    place = lw.device(device)
    monkeypatch.setattr(store, "_known", {})
    monkeypatch.setattr(place, "simulated", False)

    def install(speeds):
        store._known[store._name(place)] = speeds

    install(bytes_only(place))
    return install
