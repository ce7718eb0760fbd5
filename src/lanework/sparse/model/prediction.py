"""The predicted time of a product in each format."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from typing import Any

from lanework.runtime import transfer
from lanework.runtime.device import Device
from lanework.runtime.operation import operation, working_device
from lanework.sparse.formats import FORMATS
from lanework.sparse.formats.stages import Stage
from lanework.sparse.matrix import Matrix
from lanework.sparse.model import store
from lanework.sparse.model.costs import Coefficients, Products, stages_of
from lanework.sparse.model.statistics import statistics_of
from lanework.sparse.sources import compressed_rows

# Two calibrations at once would time each other.
_CALIBRATING = threading.Lock()


def calibrate_device(
    device: Device, progress: Callable[[float], None] | None = None, *, afresh: bool = False
) -> Coefficients:
    """Return a device's calibration, which is made if there is none. A simulator needs none."""
    if device.simulated:
        return store.built_in(device)
    with _CALIBRATING:
        found = None if afresh else store.calibrated(device, look_again=True)
        if found is None:
            from lanework.sparse.model import calibration

            transfer.refuse_while_recording()
            trials = calibration.run_trials(device, calibration.plan(device), progress)
            store.remember(device, found := calibration.fit(trials, store.built_in(device)))
        return found


@operation
def predict(
    A: Any, device: str | Device | None = None, *, calibrate: bool = True
) -> dict[str, float]:
    """Predict the seconds of one product ``M @ x`` in each format, without converting the matrix.

    Parameters
    ----------
    A
        Anything that `Matrix` takes. `x` is taken to have its type, or float64 for integers, and to
        be on the device.
    device
        By default, where `A` is.
    calibrate
        Whether to calibrate the model, if that was never done for this device. It times synthetic
        matrices for some seconds, after compiling every format, and its result is kept on disk.
        Without one, the model scales built-in figures to the device's size.

    Returns
    -------
    dict
        Each format's name and its seconds, which are infinite if it would refuse the matrix.

    Examples
    --------
    >>> import numpy as np, scipy.sparse
    >>> from lanework.sparse import predict
    >>> A = scipy.sparse.eye_array(20_000, format="lil")
    >>> A[0] = np.ones(20_000)
    >>> seconds = predict(A, calibrate=False)
    >>> seconds["ell"], seconds["csr"] < 0.01
    (inf, True)
    """
    place = working_device()
    source = A.compressed() if isinstance(A, Matrix) else compressed_rows(A)
    if calibrate:
        speeds = calibrate_device(place)
    else:
        speeds = store.calibrated(place) or store.built_in(place)
    if source.entries:
        stages = stages_of(statistics_of(source), tuple(FORMATS))
    else:
        zeros = Stage("gather", source.height * source.values.dtype.itemsize, source.height)
        stages = {format: [zeros] for format in FORMATS}
    seconds = Products(list(stages.values())).called(speeds).tolist()
    return dict.fromkeys(FORMATS, math.inf) | dict(zip(stages, seconds, strict=True))
