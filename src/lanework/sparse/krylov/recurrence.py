"""What every method shares: scalars on the device, the test for the goal, and the recorded step.

The residual and the vectors made from it are kept times a power of two, which keeps sums in range
and changes no rounding.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from lanework.lang.function import func
from lanework.lang.intrinsics import block_index, index, thread_index, unroll
from lanework.lang.types import Array, Const, Scalar
from lanework.primitives.summation import Partials, Summation, widest_float
from lanework.runtime import transfer
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import Kernel, kernel
from lanework.runtime.step import Step, record
from lanework.sparse.krylov.residual import Gauge, Residual
from lanework.sparse.operators import Operator, parts_of, rehearsed, widened

LONGEST_RUN = 4096
"""The most iterations whose residuals the device remembers."""

# The scalars. No launch writes one that its other blocks read. Those before STOP outlast a restart.
# From FACTORS on there is a scale for each norm, and from GOALS on a bound on its square.
NOTES, MEMORY, STOP, TROUBLE, COUNT, UNSCALE, FIRST_NORM, CEILING, FACTORS = range(9)
GOALS = FACTORS + 3
OWN = GOALS + 3
"""Where a method's own scalars begin. They are 0 after a restart."""
_HISTORY = OWN + 24

type Diagonal = Buffer | float | None
type Progress = Callable[[int, float], None]


class Stop(enum.IntEnum):
    """Why the device ended a run. `Recurrence.run` never returns the last."""

    NOT_YET = 0
    AT_GOAL = 1
    BREAKDOWN = 2
    RUNAWAY = 3
    STALLED = 4
    CYCLE_OVER = 5


class Indefinite(enum.StrEnum):
    """What the iterations can prove not to be definite. The values are for messages."""

    MATRIX = "the matrix is indefinite or singular"
    PRECONDITIONER = "the preconditioner is not definite"


@func
def is_leader() -> Scalar:
    """Say whether this is the thread of a launch that writes the scalars."""
    return block_index() == 0 and thread_index() == 0


@func
def factors_of(state: Array) -> tuple[Scalar, Scalar]:
    """Return the scales of the weighted norms."""
    return state[FACTORS + 1], state[FACTORS + 2]


@func
def latest_norm(state: Array) -> Scalar:
    """Return ``|r|`` as of the last iteration that was concluded."""
    count = np.int64(state[COUNT])
    if count == 0:
        return state[FIRST_NORM] * state[UNSCALE]
    return state[_HISTORY + (count - 1) % LONGEST_RUN]


@func
def conclude(state: Array, flag: Array, squares: tuple[Scalar, ...], trouble: Scalar) -> None:
    """Count an iteration. Stop if the norms with these squares meet their goals, or in trouble."""
    count = np.int64(state[COUNT])
    state[COUNT] = count + 1
    state[_HISTORY + count % LONGEST_RUN] = math.sqrt(squares[0]) * state[UNSCALE]
    met = all(squares[k] <= state[GOALS + k] for k in unroll(len(squares)))
    stop = Stop.AT_GOAL if met else trouble if squares[0] <= state[CEILING] else Stop.RUNAWAY
    state[STOP], flag[0] = stop, stop != Stop.NOT_YET


@kernel(checked=False)
def _judge(squares: Partials, norms: Const[int], state: Array, flag: Array) -> None:
    totals = tuple(squares.total(k) for k in unroll(norms))
    if is_leader():
        conclude(state, flag, totals, state[TROUBLE])


@kernel(checked=False)
def _precondition(residual: Residual, r: Array, z: Array) -> None:
    z[index()] = residual.preconditioned(index(), r[index()])


class Recurrence:
    """The vectors of a solve, and the steps that change them. A method adds its own.

    The residual has one norm, ``|r|``. With `weights` w it has four: ``|r|``, ``|sqrt(w) r|`` and
    ``|w r|`` over the rows whose weight is not 0, and ``|r|`` over all. The first three steer the
    runs. For another solve, put new contents in `b` and `x`, and begin with ``measure(True)``.

    Attributes
    ----------
    needs_symmetry
        Whether the matrix and the preconditioner must be Hermitian.
    suspicion
        The likely cause, if the method breaks down or stalls for good.
    """

    name: ClassVar[str]
    needs_symmetry: ClassVar[bool]
    suspicion: str
    # By how much the residual's square may grow after a restart.
    _growth = math.inf

    def __init__(
        self,
        A: Operator,
        b: Buffer,
        x: Buffer,
        preconditioner: Operator | Diagonal,
        weights: Diagonal = None,
    ) -> None:
        self.A, self.b, self.x = A, b, x
        self._M = preconditioner if isinstance(preconditioner, Operator) else None
        inverse = None if isinstance(preconditioner, Operator) else self._fitted(preconditioner)
        self._unit = widest_float(x.device).type(np.finfo(x.dtype).eps)
        self._wide = widened(x.dtype, x.device)
        self._parts = parts_of(x.dtype)
        self._residual = Residual(self._vector(), inverse, weights, self._wide)
        self._gauge = Gauge(self._residual)
        self._norm_count = 1 if weights is None else 3
        # Holds a product within an iteration, and nothing between two.
        self._product = self._vector()
        self._state = Buffer.empty(x.device, _HISTORY + LONGEST_RUN, widest_float(x.device))
        self._flag = Buffer.empty(x.device, 1, np.int32)
        self._scalars = np.zeros(_HISTORY, self._state.dtype)
        self._measured: list[float] = []
        self._step: Step | None = None
        self._allocate()

    def _fitted(self, inverse: Diagonal) -> Diagonal:
        """Return the diagonal preconditioner as the method needs it."""
        return inverse

    def _allocate(self) -> None:
        """Make the method's own vectors."""
        raise NotImplementedError

    def _begin(self) -> None:
        """Launch what comes before the first iteration."""
        raise NotImplementedError

    def _iterate(self) -> None:
        """Launch one iteration, which ends in `conclude`."""
        raise NotImplementedError

    @property
    def indefinite(self) -> Indefinite | None:
        """What the iterations have shown not to be definite, where the method needs that."""
        return None

    def retreat(self, norm: float) -> bool:
        """Go back to an earlier `x`, if the latest run went astray and left this true ``|r|``."""
        return False

    def _vector(self) -> Buffer:
        return Buffer.empty(self.x.device, len(self.x), self.x.dtype)

    def _summation(self, sums: int) -> Summation:
        return Summation(self.x.device, len(self.x), sums)

    def _launch_alone[**P](self, scalar_work: Kernel[P]) -> Callable[P, None]:
        return scalar_work.blocks(1, self.x.device.tuning.streaming_threads)

    def _for_one_block(self, summation: Summation) -> Partials:
        """Return sums for a launch of one block, which can finish many by itself."""
        return summation.partials(len(self.x) + 2)

    def _judge(self, squares: Summation) -> None:
        partials = self._for_one_block(squares)
        self._launch_alone(_judge)(partials, self._norm_count, self._state, self._flag)

    def precondition(self, r: Buffer, z: Buffer) -> None:
        """Write ``M @ r`` to `z`."""
        if self._M:
            self._M.apply(r, z)
        else:
            _precondition.over(len(z))(self._residual, r, z)

    def measure(self, at_zero: bool = False) -> list[float]:
        """Set `r` to ``b - A x``, or to `b`, worked out in the widest type. Return its norms."""
        x, product = self.x, None
        if at_zero:
            self._gauge.reset()
            self._scalars[:] = 0
        else:
            wide = x.dtype == self._wide
            product = self._product if wide else Buffer.empty(x.device, len(x), self._wide)
            # The sum is not needed, but this way no further kernel has to be compiled.
            self.A.apply_and_dot(x, product)
        self._measured = self._gauge.measure(self.b, product)
        return list(self._measured)

    def restart(self, goals: list[float]) -> None:
        """Begin again from the residual that `measure` left, aiming at a bound on each norm."""
        self._aim(goals, 0)

    def _aim(self, goals: list[float], count: int) -> None:
        scalars, scales = self._scalars, self._gauge.scales[: self._norm_count]
        start = self._measured[0] * scales[0]
        scalars[STOP:] = 0
        with np.errstate(over="ignore"):
            scalars[COUNT], scalars[UNSCALE], scalars[FIRST_NORM] = count, 1 / scales[0], start
            scalars[CEILING] = self._growth * start * start if start else math.inf
            for k, scale in enumerate(scales):
                goal = goals[k] * scales[0] * (scale if k else 1)
                scalars[FACTORS + k], scalars[GOALS + k] = scale, goal * goal
        self._state.device.upload(self._state.address, scalars)
        transfer.fill(self._flag, 0)
        self._begin()

    def run(
        self,
        most: int,
        callback: Callable[[], None] | None = None,
        progress: Progress | None = None,
    ) -> tuple[int, Stop]:
        """Iterate up to `most` times. Return how often, and whether there is a reason to stop."""
        before = self._count
        if callback is not None or not self.A.recordable or (self._M and not self._M.recordable):
            self._prepare()
            iterate = rehearsed(self._iterate, self.x.device)
            for _ in range(most):
                iterate()
                self._read_scalars()
                if callback is not None:
                    callback()
                if self._stop != Stop.NOT_YET:
                    break
        else:

            def report(done: int) -> None:
                if progress and done:
                    progress(done, float(self.history(1, before + done)[0]))

            self._recorded().run(most, until=self._flag, progress=report if progress else None)
            self._read_scalars()
        return self._count - before, self._stop

    def _prepare(self) -> None:
        for operator in filter(None, (self.A, self._M)):
            operator.prepare()

    def _recorded(self) -> Step:
        if self._step is None:
            self._prepare()
            with record(self.x.device) as step:
                self._iterate()
            self._step = step
        return self._step

    def _read_scalars(self) -> None:
        self._scalars = transfer.read(self._state[:_HISTORY])

    @property
    def _count(self) -> int:
        return int(self._scalars[COUNT])

    @property
    def _stop(self) -> Stop:
        return Stop(int(self._scalars[STOP]))

    def history(self, length: int, end: int | None = None) -> NDArray[np.float64]:
        """Return the recurrence's ``|r|`` after each of the last iterations."""
        end = self._count if end is None else end
        ring = transfer.read(self._state[_HISTORY : _HISTORY + min(end, LONGEST_RUN)])
        return ring[np.arange(end - length, end) % LONGEST_RUN].astype(np.float64)
