"""Recorded steps, and faults that wait for the end."""

import gc
import weakref

import numpy as np
import pytest

import lanework as lw
from tests.runtime.support import assert_holds, double, doubled, gather, increment


@lw.kernel
def reached(count, limit, flag):
    flag[0] = count[0] >= limit


@lw.kernel
def add(x, amount):
    x[lw.index()] += amount


@pytest.fixture
def count():
    return lw.zeros(1, np.int64)


@pytest.fixture
def counting(count):
    with lw.record() as step:
        increment.over(1)(count)
    return step


def test_nothing_runs_until_asked_and_a_step_can_run_again(count, counting):
    assert_holds(count, [0])
    assert [counting.run(), counting.run(0), counting.run(np.int32(7))] == [1, 0, 7]
    assert_holds(count, [8])


def test_steps_with_the_same_launches_keep_their_own_arguments():
    arrays, steps = [lw.zeros(100) for _ in range(3)], []
    for amount, x in enumerate(arrays, 1):
        with lw.record() as step:
            add.over(100)(x, float(amount))
        steps.append(step)
    for step in 3 * steps:
        assert step.run(500) == 500
    for amount, x in enumerate(arrays, 1):
        assert_holds(x, np.full(100, 1500.0 * amount))


def test_launches_and_copies_keep_their_order(device):
    x, y = lw.to(np.zeros(5000), device), lw.empty(5000)
    with lw.record(device) as step:
        increment.over(5000)(x)
        double.blocks(50, 100)(x, y)
        lw.copy(y, x)
    step.run(10)
    assert_holds(x, np.full(5000, 2**11 - 2))


@pytest.mark.parametrize("times", [63, 64, 65, 1000, 20_001])
def test_a_long_run_repeats_exactly(count, counting, times):
    assert counting.run(times) == times
    assert counting.run(times, until=lw.zeros(1, bool)) == times
    assert_holds(count, [2 * times])


@pytest.mark.parametrize("dtype", [bool, np.int16, np.int32, np.uint64])
@pytest.mark.parametrize("limit", [1, 5, 4321])
def test_a_run_ends_with_the_repeat_that_sets_the_flag(count, dtype, limit):
    flag, after = lw.zeros(1, dtype), lw.zeros(3000, np.int32)
    with lw.record() as step:
        increment.over(1)(count)
        reached.over(1)(count, limit, flag)
        increment.over(3000)(after)
    assert step.run(10**30, until=flag) == limit
    assert step.run(10, until=flag) == 0
    assert_holds(count, [limit])
    assert_holds(after, np.full(3000, limit))
    assert step.run(2) == 2


def test_a_flag_that_the_first_launch_writes_does_not_cut_that_launch_short():
    @lw.kernel
    def advance(x, flag):
        i = lw.index()
        x[i] += 1
        if i == 0 and x[0] == 3:
            flag[0] = 1

    x, flag = lw.zeros(2_000_000, np.int32), lw.zeros(1, np.int32)
    with lw.record() as step:
        advance.over(x.size)(x, flag)
    assert step.run(100, until=flag) == 3
    assert (lw.to_numpy(x) == 3).all()


def test_the_flag_is_one_element_with_any_bit_set(device, count, counting):
    flags = lw.to(np.array([1, 0, 1 << 40]), device)
    assert counting.run(4, until=flags[1:2]) == 4
    assert counting.run(4, until=flags[2:]) == 0
    assert_holds(count, [4])


def test_a_bad_flag_or_count(counting):
    for flag in [lw.zeros(2, bool), lw.zeros(0, bool), lw.zeros(1, float)]:
        with pytest.raises(ValueError, match="until"):
            counting.run(1, until=flag)
    with pytest.raises(TypeError, match="until"):
        counting.run(1, until=False)
    with pytest.raises(ValueError, match="-1"):
        counting.run(-1)
    with pytest.raises(TypeError):
        counting.run(1.5)


def test_a_flag_on_another_device(device, counting):
    with pytest.raises(ValueError, match="until is on"):
        counting.run(1, until=lw.zeros(1, bool, device="opaque" if device == "cpu" else "cpu"))


def test_scalars_and_captured_values_are_frozen_and_elements_are_not(count):
    gain, source = 10, lw.zeros(1, np.int64)

    @lw.kernel
    def accumulate(total, x, amount):
        total[0] += gain * amount + x[0]

    with lw.record() as step:
        for amount in (1, 2):
            accumulate.over(1)(count, source, amount)
    gain = 1000
    add.over(1)(source, 100)
    step.run()
    assert_holds(count, [230])


def test_a_step_keeps_its_arrays_and_kernels_alive(device):
    out = lw.zeros(1000)
    with lw.record() as step:
        scratch = lw.zeros(1000)
        lw.kernel(increment.__wrapped__).over(1000)(scratch)
        double.over(1000)(scratch, out)
    del scratch
    gc.collect()
    others = [lw.to(np.full(1000, 7.0), device) for _ in range(20)]
    step.run(3)
    assert_holds(out, np.full(1000, 2))
    assert all((lw.to_numpy(other) == 7).all() for other in others)


def test_arrays_go_when_their_step_does():
    x = np.zeros(3)
    with lw.record("cpu") as step:
        increment.over(3)(x)
    step.run()
    alive = weakref.ref(x)
    del x
    assert alive() is not None
    del step
    gc.collect()
    assert alive() is None


def test_a_host_transfer_cannot_be_recorded(device):
    accelerator = "opaque" if device == "cpu" else device
    x, host = lw.zeros(3, device=accelerator), np.zeros(3)
    for transfer in [
        lambda: lw.to_numpy(x),
        lambda: lw.to(host, accelerator),
        lambda: lw.copy(host, x),
        lambda: lw.copy(x, host),
        lambda: double.over(3)(host, x),
    ]:
        with pytest.raises(RuntimeError, match="cannot be recorded"), lw.record(accelerator):
            transfer()


def test_an_array_that_would_be_copied_cannot_be_recorded():
    swapped, out = np.zeros(1, np.dtype(int).newbyteorder()), np.zeros(1, int)
    with pytest.raises(ValueError, match="copy"), lw.record("cpu"):
        double.over(1)(swapped, out)
    with pytest.raises(ValueError, match="copy"), lw.record("cpu"):
        lw.copy(swapped, out)
    with pytest.raises(ValueError, match="copy"), lw.record("cpu"):
        doubled(swapped)
    with lw.record("cpu") as step:
        increment.over(1)(out)
    with pytest.raises(ValueError, match="copy"):
        step.run(until=swapped)


@pytest.mark.follows_data
def test_a_step_takes_the_device_of_its_first_launch(device):
    x = lw.zeros(1, device=device)
    elsewhere = lw.zeros(1, device="opaque" if device == "cpu" else "cpu")
    with lw.record() as step:
        increment.over(1)(x)
        with pytest.raises(ValueError, match="cannot launch"):
            increment.over(1)(elsewhere)
    assert step.device.name == device
    step.run(2)
    assert_holds(x, [2])


def test_a_step_does_not_run_inside_a_recording_or_after_a_failed_one(count, counting):
    with lw.record() as step:
        for attempt in (step.run, counting.run, lw.record().__enter__):
            with pytest.raises(RuntimeError, match=r"lw\.record"):
                attempt()
    with pytest.raises(KeyError), lw.record() as failed:
        raise KeyError
    with pytest.raises(RuntimeError, match="without an error"):
        failed.run()
    increment.over(1)(count)
    assert_holds(count, [1])


def test_a_step_with_no_launches(count):
    with lw.record() as step:
        increment.over(0)(count)
    assert step.run(5) == 0


@pytest.mark.parametrize("times", [10, 10**15])
def test_a_fault_is_raised_by_the_run_and_then_forgotten(count, times):
    x, out = lw.zeros(5), lw.zeros(1)
    with lw.record() as step:
        gather.over(1)(x, count, out)
        increment.over(1)(count)
    with pytest.raises(IndexError, match=r"(?s)index 5 .*x\[places\[i\]\]"):
        step.run(times)
    lw.copy(np.zeros(1, np.int64), count)
    assert step.run(5) == 5


def test_progress_is_reported_and_may_end_a_run(count, counting):
    seen = []

    def note(done):
        seen.append(done)
        if len(seen) == 3:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        counting.run(10**15, progress=note)
    assert seen == sorted(seen)
    assert 0 < seen[-1] <= lw.to_numpy(count)[0]


def look_up(place):
    out = np.zeros(1)
    gather.over(1)(np.arange(5.0), np.array([place]), out)
    return out[0]


def test_deferring_raises_the_first_fault_at_the_end():
    results = []
    with pytest.raises(IndexError, match="index 7 "), lw.use(deferred=True):
        results += [look_up(place) for place in (7, 8, 3)]
    assert results == [0, 0, 3]
    assert look_up(4) == 4


def test_synchronize_raises_a_deferred_fault_once():
    with lw.use(deferred=True):
        look_up(7)
        with pytest.raises(IndexError):
            lw.synchronize()


def test_deferring_can_be_switched_off_inside():
    with lw.use(deferred=True), pytest.raises(IndexError), lw.use(deferred=False):
        look_up(7)


def test_a_deferred_fault_does_not_outlive_another_exception():
    def fail():
        look_up(7)
        raise KeyError

    with pytest.raises(KeyError), lw.use(deferred=True):
        fail()
    assert look_up(1) == 1
