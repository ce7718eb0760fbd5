"""The race that a replay on the CPU begins with, between one thread and all."""

import numpy as np
import pytest

import lanework as lw
from lanework.runtime.cpu import program


@lw.kernel
def count_up(counts, limit, flag):
    i = lw.index()
    counts[i] += 1
    if i == 0:
        flag[0] = counts[0] >= limit


@pytest.mark.parametrize("short_job", [0.0, 1.0], ids=["shared", "raced"])
@pytest.mark.parametrize("limit", [1, 4, 5, 29, 53, 200, 1000])
def test_the_race_neither_adds_nor_loses_a_round(monkeypatch, short_job, limit):
    monkeypatch.setattr(program, "_SHORT_JOB", short_job)
    counts, flag = np.zeros(5000, np.int64), np.zeros(1, np.int32)
    with lw.use("cpu"), lw.record("cpu") as step:
        count_up.over(counts.size)(counts, limit, flag)
    assert step.run(200, until=flag) == min(limit, 200)
    assert (counts == min(limit, 200)).all()
