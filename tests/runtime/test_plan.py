"""Repeated calls, which run from a plan."""

import gc
import weakref

import numpy as np
import pytest

import lanework as lw
from lanework import primitives
from lanework.runtime import transfer
from lanework.runtime.operation import operation, room_for, working_device
from lanework.runtime.plan import RUNS_BEFORE_SHORTCUT, is_frequent, planned
from lanework.runtime.shortcut import RUNS_BEFORE_PREPARING
from tests.runtime.support import assert_holds

pytestmark = pytest.mark.follows_data


@lw.kernel
def combine(x, y, factor, out):
    out[lw.index()] = factor * x[lw.index()] - y[lw.index()]


@pytest.fixture(params=["the device", "opaque"])
def there(request, device):
    return lambda array: lw.to(np.asarray(array), "opaque" if request.param == "opaque" else device)


@pytest.fixture
def twice():
    @planned
    @operation
    def twice(x: lw.Array, y: lw.Array, factor=1, *, device=None):
        twice.runs += 1
        scratch, out = (lw.Buffer.empty(x.device, len(x) + 3, np.float64)[3:] for _ in range(2))
        combine.over(len(x))(x, y, factor, scratch)
        combine.over(len(x))(scratch, y, factor, out)
        return out

    twice.runs = 0
    return twice


def test_later_calls_skip_the_function_and_each_has_its_own_result(twice, there):
    same = there(np.arange(5.0))
    results = [twice(same, same) for _ in range(2)]
    results += [twice(there(np.full(5, 10.0 * k)), same) for k in range(3)]
    assert twice.runs == 2
    assert {type(result) for result in results} == {type(same)}
    for k in range(3):
        assert_holds(results[2 + k], 10.0 * k - 2 * np.arange(5.0))


def test_whatever_changes_the_launches_gets_another_plan(twice, there):
    x, small = there(np.arange(100.0, 110.0)), there(np.full(10, 100, np.int8))
    cases = [(x, x, 2), (x[::2], x[:5], 2), (x[::-1], x, 2), (small, x, 2), (small, x, 2.0)]
    for a, b, factor in 3 * cases:
        u, v = lw.to_numpy(a), lw.to_numpy(b)
        assert_holds(twice(a, b, factor), factor * (factor * u - v) - v)
        assert_holds(twice(a, y=b, factor=factor), factor * (factor * u - v) - v)


@pytest.mark.parametrize("kind", ["moved", "swapped", "list"])
def test_inputs_that_need_a_copy(twice, kind):
    for k in range(4):
        x = np.full(3, k, ">f8" if kind == "swapped" else "f8")
        x = x.tolist() if kind == "list" else x
        assert_holds(twice(x, x, 3, device="opaque" if kind == "moved" else None), [5.0 * k] * 3)


def test_an_object_that_only_converts_to_an_array_is_read_each_time(twice):
    class Dataset:
        def __array__(self, dtype=None, copy=None):
            return np.full(3, self.value)

    dataset = Dataset()
    for dataset.value in (1.0, 2.0, 3.0, 4.0):
        assert_holds(twice(np.zeros(3), dataset), [-2 * dataset.value] * 3)


def test_the_settings_still_choose_the_device(twice):
    x = np.ones(3)
    for _ in range(3):
        twice(x, x)
    with lw.use("opaque"):
        twice(x, x)
    assert twice.runs == 3


def test_a_planned_function_can_be_recorded(twice, there):
    x, y = there(np.ones(3)), there(np.zeros(3))
    for _ in range(3):
        twice(x, y)
    with lw.record() as step:
        lw.copy(twice(x, y, 1), y)
    step.run(2)
    assert_holds(y, [-1.0] * 3)


def test_a_fault_is_still_raised(there):
    @lw.kernel
    def pick(x, out):
        out[0] = x[x[0]]

    @planned
    @operation
    def picked(x: lw.Array):
        pick.over(1)(x, out := lw.Buffer.empty(x.device, 1, x.dtype))
        return out

    for _ in range(3):
        assert_holds(picked(there([1, 7])), [7])
    with pytest.raises(IndexError):
        picked(there([2, 7]))


def test_each_object_has_its_own_plans_and_takes_them_along(device):
    class Offset:
        @operation
        def __init__(self, value, device):
            self.values = transfer.write(np.full(3, value), working_device())

        @planned
        @operation
        def __call__(self, x: lw.Array):
            combine.over(3)(x, self.values, 1, out := lw.Buffer.empty(x.device, 3, float))
            return out

    offsets, x = [Offset(1.0, device), Offset(2.0, device)], lw.zeros(3, device=device)
    for k in [0, 1] * 4:
        assert_holds(offsets[k](x), [-1.0 - k] * 3)
    first = weakref.ref(offsets.pop(0))
    gc.collect()
    assert first() is None


def test_a_call_that_names_another_device_than_the_one_in_use(twice):
    x = np.arange(5.0)
    with lw.use("opaque"):
        for _ in range(3):
            assert_holds(twice(x, x, 3, device="cpu"), 5 * x)
    assert twice.runs == 2


@lw.kernel
def apply(function, x, out):
    out[lw.index()] = function(x[lw.index()])


def test_several_results_and_a_function_whose_captured_value_changes(there):
    @planned
    @operation
    def both(function, x: lw.Array):
        runs.append(None)
        out = lw.Buffer.empty(x.device, (2, len(x)), x.dtype)
        apply.over(len(x))(function, x, out[0])
        apply.over(len(x))(function, out[0], out[1])
        return [out[0], ("label", out[1])]

    @lw.func
    def scale(value):
        return factor * value

    runs, x = [], there(np.arange(3.0))
    for factor in (2, 2, 2, 2, 3, 3):
        once, (label, twice) = both(scale, x)
        assert (type(twice), label) == (type(x), "label")
        assert_holds(once, factor * np.arange(3.0))
        assert_holds(twice, factor**2 * np.arange(3.0))
    assert len(runs) == 3


def test_a_plan_that_asked_is_made_again_once_the_call_is_frequent(there):
    answers = []

    @planned
    @operation
    def double(x: lw.Array) -> lw.Array:
        answers.append(is_frequent())
        out = lw.Buffer.empty(x.device, x.shape, x.dtype)
        combine.over(x.shape)(x, x, 3, out)
        return out

    x = there([1.0, 2.0])
    for _ in range(50):
        assert_holds(double(x), [2, 4])
    assert answers == [False, False, True]


def test_a_much_repeated_call_still_follows_its_array_and_the_settings(there, monkeypatch):
    @planned
    @operation
    def negated(x: lw.Array):
        negated.runs += 1
        out = lw.Buffer.empty(x.device, len(x), np.float64)
        _negate.over(len(x))(x, out)
        return out

    def repeat():
        for k in range(40):
            assert_holds(negated(there(np.full(4, k + 1.0))), np.full(4, -k - 1.0))

    negated.runs = 0
    monkeypatch.delenv("LANEWORK_CHECK", raising=False)
    repeat()
    assert negated.runs == 2
    for other in (np.arange(1.0, 6), np.float32([1, 2, 3, 4])):
        assert_holds(negated(there(other)), -other.astype(float))
        repeat()
    x = there(np.ones(4))
    with lw.profile() as profile:
        negated(x)
    assert "_negate" in str(profile)
    repeat()
    runs = negated.runs
    monkeypatch.setenv("LANEWORK_CHECK", "1")
    negated(x)
    assert negated.runs == runs + 1


@lw.kernel(checked=False)
def _negate(x, out):
    out[lw.index()] = -x[lw.index()]


@lw.kernel(checked=False)
def _reverse(x, factor, out):
    out[lw.index()] = factor * x[len(x) - 1 - lw.index()]


@pytest.fixture
def mirrored(monkeypatch):
    """A function of two launches, which goes wrong if it writes to its input."""

    @planned
    @operation
    def mirrored(x: lw.Array, factor=1, *, out: lw.Array | None = None):
        mirrored.runs += 1
        result = room_for(x.shape, x.dtype, out)
        _negate.over(len(x))(x, result)
        _reverse.over(len(x))(x, factor, result)
        return result

    monkeypatch.delenv("LANEWORK_CHECK", raising=False)
    mirrored.runs = 0
    return mirrored


OFTEN = RUNS_BEFORE_SHORTCUT + RUNS_BEFORE_PREPARING + 8


def test_a_much_repeated_call_tells_its_constants_apart(mirrored, there):
    x = there([1.0, 2.0])
    for factor, other in [(2, 3), (0.0, -0.0), (1, 1.5), (True, 2)]:
        for _ in range(OFTEN):
            mirrored(x, factor)
        assert lw.to_numpy(mirrored(x, other)).tobytes() == (other * np.array([2.0, 1])).tobytes()
        for _ in range(OFTEN):
            mirrored(x, factor=factor)
        assert_holds(mirrored(x), [2, 1])


def test_results_of_a_much_repeated_call_are_all_its_own(mirrored, there):
    x, kept = there(np.zeros(3)), {}
    for k in range(4 * OFTEN):
        lw.copy(np.arange(3.0) + k, x)
        result = mirrored(x)
        if k % 20 == 0 or k > 2 * OFTEN:
            kept[k] = result
    assert mirrored.runs == 2
    for k, result in kept.items():
        assert_holds(result, [k + 2, k + 1, k])


def test_out_takes_the_result_and_may_overlap_the_input(mirrored, there):
    values = np.arange(24.0)
    both, apart = there(values.copy()), there(np.zeros(8))
    for start in (8, 14, 2, 0, 16):
        for _ in range(OFTEN):
            assert mirrored(both[8:16], out=apart) is apart
        assert_holds(apart, values[15:7:-1])
        mirrored(both[8:16], out=both[start : start + 8])
        assert_holds(both[start : start + 8], values[15:7:-1])
        lw.copy(values, both)
    assert mirrored.runs <= 2 + 3


def test_out_may_be_strided_or_on_another_device(mirrored, there):
    x = there([1.0, 2.0, 3.0])
    for whole in (there(np.zeros(6)), np.zeros(6)):
        for _ in range(3):
            mirrored(x, out=whole[::-2])
            assert_holds(whole, [0, 1, 0, 2, 0, 3])


def test_out_in_a_step(mirrored, there):
    x, y = there([1.0, 2.0, 3.0]), there(np.zeros(3))
    with lw.record() as step:
        mirrored(mirrored(x, 2, out=y), out=x)
    step.run(3)
    assert_holds(x, [8, 16, 24])


def test_an_out_that_cannot_hold_the_result_is_refused(mirrored):
    x, out = np.ones(3), np.zeros(3)
    for _ in range(OFTEN):
        mirrored(x, out=out)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="out is read-only"):
        mirrored(x, 1, out=out)
    with pytest.raises(ValueError, match="out is read-only"):
        mirrored(x, out=out)
    for wrong in (np.zeros(4), np.zeros(3, np.float32), np.zeros(8)[::2]):
        with pytest.raises(ValueError, match=r"float64 of shape \(3,\), but out is"):
            mirrored(x, out=wrong)
        assert not wrong.any()
    with pytest.raises(TypeError, match="out must be an array"):
        mirrored(x, out=[0.0] * 3)


def test_much_repeated_library_calls(there, monkeypatch):
    monkeypatch.delenv("LANEWORK_CHECK", raising=False)
    x = there(np.zeros(70))
    for k in range(OFTEN):
        lw.copy(values := np.roll(np.arange(70.0), k) + k, x)
        assert lw.to_numpy(primitives.dot(x, x)) == values @ values
        assert_holds(primitives.cumsum(x), np.cumsum(values))
