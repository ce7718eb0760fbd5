"""How well `lanework.sparse.predict` foretells the time of `M @ x`, and how well "auto" chooses.

The model is calibrated afresh on its synthetic matrices, and judged on the 26 of `spmv`, none of
which is among those. Each format that takes a matrix is timed. `error` is the mean over those
formats of |predicted - measured| / measured, in percent, and `worst` names the format with the
largest. `relative` is that mean once the error that the formats share is divided out; only that
bears on a choice. `lanework` is the time of the format that `Matrix(A)` chooses, and `over best`
compares it with the fastest of all. `predict` is that call's time, in products of the fastest.

The form of the model's terms was settled with these matrices in view; its coefficients were not
fitted to them. On a GPU a small product takes as long as its Python, whose speed on a shared host
varies by a third from one second to the next; that is most of the error on the small matrices. On a
virtual CPU, other tenants move the times of all formats together by as much, which is what parts
`error` from `relative`.
"""

import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from benchmarks.harness.catalogue import Case
from benchmarks.harness.machine import Machine
from benchmarks.harness.rows import OURS, Row
from benchmarks.harness.targets import Target, Verdict
from benchmarks.harness.timing import Call, measure, require
from benchmarks.inputs import suite


@dataclass(frozen=True)
class Average(Target):
    """An upper bound on the arithmetic mean of a figure."""

    def judge(self, rows: Sequence[Row]) -> Verdict:
        figures = [value for row in rows if (value := self.figure(row)) is not None]
        if not figures or any(row.failed for row in rows):
            return Verdict(self.text, "-", "failed" if rows else "incomplete")
        mean = statistics.fmean(figures)
        return Verdict(self.text, f"{mean:.1f}{self.unit}", "met" if mean < self.goal else "missed")


def cases(machine: Machine) -> list[Case]:
    return suite.cases(machine, compare)


def targets(machine: Machine) -> list[Target]:
    def detail(name: str, row: Row) -> Any:
        return row.details.get(name)

    over_best = partial(detail, "over best")
    return [
        Average("mean error under 9%", 9, partial(detail, "error"), "%"),
        Target("its pick within 10% of the best, on average", 1.1, over_best, "x", True, True),
        Target("its pick within 10% of the best on each matrix", 1.1, over_best, at_most=True),
    ]


@cache
def _calibrate(device: str, afresh: bool) -> None:
    import lanework as lw
    from lanework.sparse.model.prediction import calibrate_device

    calibrate_device(lw.device(device), afresh=afresh)
    time.sleep(0.5)  # for the threads of the fit's BLAS to stop spinning


def compare(machine: Machine, sample: suite.Sample) -> Row:
    import lanework as lw
    from lanework.runtime.tools.timing import seconds_of
    from lanework.sparse import Matrix, predict

    _calibrate(machine.device, not machine.quick)
    A = sample.build()
    x, predicted = sample.vector(A), predict(A)
    predicting = seconds_of(lw.device(machine.device), partial(predict, A))

    def product(format: str) -> Call:
        M = Matrix(A, format)
        return lambda: M @ x

    fitting = {name: partial(product, name) for name, t in predicted.items() if math.isfinite(t)}
    budget = machine.budget / (3 if machine.cuda else 20)
    timings = measure(machine, fitting, suite.checker(A @ x), budget, pause=0)
    for name, timing in timings.items():
        require(timing.error is None, f"{name}: {timing.error}")
    measured = {name: timing.seconds for name, timing in timings.items() if timing.seconds}
    errors = {name: predicted[name] / seconds - 1 for name, seconds in measured.items()}
    pick, best = Matrix(A).format, min(measured, key=measured.__getitem__)
    common = 1 + statistics.median(errors.values())
    worst = max(errors, key=lambda name: abs(errors[name]))
    timings[pick].first = None
    details: dict[str, float | str | None] = {
        "pick": pick,
        "best": best,
        "over best": measured[pick] / measured[best],
        "error": 100 * statistics.fmean(map(abs, errors.values())),
        "relative": 100 * statistics.fmean(abs((1 + e) / common - 1) for e in errors.values()),
        "worst": f"{worst} {errors[worst]:+.0%}",
        "predict": predicting / measured[best],
    }
    return Row({OURS: timings[pick]}, details)
