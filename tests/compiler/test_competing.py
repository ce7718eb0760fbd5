"""Float atomics, memory orders and critical sections."""

import numpy as np
import pytest

import lanework as lw
from tests.compiler.harness import assert_same_bits

FLOATS = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@FLOATS
def test_float_sums_in_global_and_shared_memory(dtype):
    @lw.kernel
    def tally(weights, totals):
        t = lw.thread_index()
        own = lw.shared(5, weights.dtype)
        if t < 5:
            own[t] = 0
        lw.barrier()
        lw.atomic.add(own, lw.index() % 5, weights[lw.index()])
        lw.barrier()
        if t < 5:
            lw.atomic.add(totals, t, own[t])

    # Whole multiples of the least subnormal add exactly, in any order.
    weights = np.arange(960, dtype=dtype) * np.finfo(dtype).smallest_subnormal
    totals = np.zeros(5, dtype)
    tally.blocks(15, 64)(weights, totals)
    assert_same_bits(totals, weights.reshape(-1, 5).sum(0))


@FLOATS
@pytest.mark.parametrize("order", ["relaxed", "acq_rel"])
def test_float_extremes_do_not_depend_on_who_comes_first(dtype, order):
    @lw.kernel
    def extremes(x, out):
        k, i = lw.index()
        lw.atomic.min(out, (k, 0), x[k, i], order=order)
        lw.atomic.max(out, (k, 1), x[k, i], order=order)

    x = np.array([np.linspace(-3, 5, 200), [0.0, -0.0, np.nan, 0.0] * 50], dtype)
    out = np.array([[np.inf, -np.inf]] * 2, dtype)
    extremes.over(x.shape)(x, out)
    assert_same_bits(out, np.array([[-3, 5], [-0.0, 0.0]], dtype))


def test_a_collective_after_a_loop_that_threads_leave_one_by_one():
    @lw.kernel
    def kernel(x, places, peak, out):
        t = lw.thread_index()
        lw.atomic.max(peak, places[t], x[t])
        out[t] = lw.warp.sum(t)

    peak, out = np.zeros(1), np.zeros(32, int)
    kernel.blocks(1, 32)(np.arange(32.0), np.zeros(32, int), peak, out)
    assert (peak[0], *set(out)) == (31, 496)


def test_the_last_block_to_finish_sees_what_the_others_released():
    @lw.kernel
    def total(x, partials, finished, out):
        part = lw.block.sum(x[lw.index()])
        if lw.thread_index() == 0:
            partials[lw.block_index()] = part
            if lw.atomic.add(finished, 0, 1, order="acq_rel") == len(partials) - 1:
                out[0] = sum(partials)
                lw.atomic.store(finished, 0, -lw.atomic.load(finished, 0), order="release")

    x, finished, out = np.arange(6400), np.zeros(1, np.int32), np.zeros(1, int)
    total.blocks(100, 64)(x, np.zeros(100, int), finished, out)
    assert (out[0], finished[0]) == (x.sum(), -100)


@pytest.mark.parametrize("start", [0, 7], ids=["zeroed", "not zeroed"])
def test_lanes_of_one_warp_compete_for_one_lock(start):
    @lw.kernel
    def update(locks, table, tickets):
        i = lw.index()
        with lw.critical(locks, i % 3):
            count, total = table[i % 3]
            table[i % 3] = count + 1, total + i
        tickets[i] = count

    locks, table, tickets = np.full(3, start, np.int32), np.zeros((3, 2), int), np.zeros(600, int)
    update.over(600)(locks, table, tickets)
    assert table.tolist() == [[200, sum(range(k, 600, 3))] for k in range(3)]
    assert sorted(tickets) == sorted([*range(200)] * 3)
    assert not locks.any()


def test_several_locks_in_any_order_and_twice_over():
    @lw.kernel
    def transfer(locks, balances, moves):
        source, target, third = moves[lw.index()]
        with lw.critical(locks, source, target, third):
            balances[source] -= 2
            balances[target] += 1
            balances[third] += 1

    moves = np.random.default_rng(0).integers(0, 6, (300, 3))
    locks, balances = np.zeros(6, np.int32), np.zeros(6, int)
    transfer.over(300)(locks, balances, moves)
    counts = [np.bincount(column, minlength=6) for column in moves.T]
    assert balances.tolist() == (counts[1] + counts[2] - 2 * counts[0]).tolist()
    assert not locks.any()


def test_every_way_out_of_a_section_frees_its_lock():
    @lw.func
    def take(locks, count, i):
        with lw.critical(locks, 0):
            count[0] += 1
            if i % 2:
                return 1
        return 0

    @lw.kernel
    def leave(locks, count):
        i = lw.index()
        for k in range(4):
            with lw.critical(locks, 0):
                for _ in range(5):
                    count[1] += 1
                    break
                if k == 0:
                    continue
                if k == 2 and i % 3 == 0:
                    break
                if k == 3 and i % 3 == 1:
                    return
                assert i != 5
        take(locks, count, i)

    locks, count = np.zeros(1, np.int32), np.zeros(2, int)
    with pytest.raises(AssertionError):
        leave.over(90)(locks, count)
    assert count.tolist() == [59, 30 * 3 + 59 * 4 + 2]
    assert not locks.any()


def test_lanes_in_different_sections_wait_for_one_lock():
    @lw.kernel
    def twice(locks, count, other, last):
        i = lw.index()
        for k in range(i % 4):
            with lw.critical(locks, 0):
                count[0] += 1
                if (i + k) % 3:
                    continue
                if i > last:
                    return
        with lw.critical(locks, 0, other):
            count[1] += 1

    locks, count = np.zeros(2, np.int32), np.zeros(2, int)
    twice.over(256)(locks, count, 1, 256)
    assert count.tolist() == [384, 256]
    assert not locks.any()


def test_a_lock_in_shared_memory():
    @lw.kernel
    def count(out):
        lock, total = lw.shared(1, np.int32), lw.shared(1, np.float32)
        if lw.thread_index() == 0:
            lock[0], total[0] = 0, 0
        lw.barrier()
        with lw.critical(lock, 0):
            total[0] += 0.5
        lw.barrier()
        out[lw.index()] = total[0]

    out = np.zeros(192, np.float32)
    count.blocks(2, 96)(out)
    assert (out == 48).all()


def test_one_thread_may_spin_for_a_lock_that_its_whole_block_then_uses():
    @lw.kernel
    def add_rows(lock, rows, total):
        t = lw.thread_index()
        if t == 0:
            while lw.atomic.compare_exchange(lock, 0, 0, 1, order="acquire"):
                pass
        lw.barrier()
        total[t] += rows[lw.block_index(), t]
        lw.barrier()
        if t == 0:
            lw.atomic.store(lock, 0, 0, order="release")

    rows, total = np.arange(6 * 64).reshape(6, 64), np.zeros(64, int)
    add_rows.blocks(6, 64)(np.zeros(1, np.int32), rows, total)
    assert total.tolist() == rows.sum(0).tolist()
