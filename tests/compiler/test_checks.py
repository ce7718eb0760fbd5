"""Faults are raised with the user's line, idle lanes raise none, and the device stays usable."""

import re

import numpy as np
import pytest

import lanework as lw
from tests.compiler.harness import assert_matches_python, assert_same_bits, load
from tests.compiler.oracle import Launch


def kernel_of(parameters, *lines):
    body = "".join(f"    {line}\n" for line in lines)
    return load(f"@lw.kernel\ndef kernel({parameters}):\n    i = lw.index()\n{body}")


def assert_mentions(caught, line, *numbers):
    message = str(caught.value)
    assert line in message
    assert {str(number) for number in numbers} <= set(re.findall(r"-?\d+", message)), message


# Indices


@pytest.mark.parametrize(
    ("index", "bad"),
    [
        ("i - 1", -1),
        ("i + 1", 77),
        ("len(x) - i", 77),
        ("75 - i", -1),
        ("i ^ 1", 77),
        ("i // 76 * 500", 500),
        ("(i - 1) // 2", -1),
        ("i % 77 + i // 76", 77),
        ("i + (i // 76 << 32)", 2**32 + 76),
        ("i - (i // 76 << 32)", 76 - 2**32),
        ("i + (i // 76 << 61)", 2**61 + 76),
    ],
)
@pytest.mark.parametrize("access", ["out[i] = x[{}]", "x[{}] = out[i]"], ids=["load", "store"])
def test_an_index_that_is_out_of_range_in_one_thread(access, index, bad):
    line = access.format(index)
    with pytest.raises(IndexError) as caught:
        kernel_of("x, out", line).over(77)(np.zeros(77), np.zeros(77))
    assert_mentions(caught, line, bad, 77)


@pytest.mark.parametrize(
    "bad", [np.int8(-1), np.uint8(255), np.int32(-(2**31)), np.uint32(2**32 - 1), np.int64(2**32)]
)
def test_a_bad_index_from_an_array_and_the_launch_after_it(bad):
    @lw.kernel
    def gather(x, places, out):
        i = lw.index()
        out[i] = x[places[i]]

    x, places, out = np.arange(200.0), np.arange(100, dtype=bad.dtype), np.zeros(100)
    places[45] = bad
    with pytest.raises(IndexError) as caught:
        gather.over(100)(x, places, out)
    assert_mentions(caught, "out[i] = x[places[i]]", bad, 200)
    places[45] = 45
    gather.over(100)(x, places, out)
    assert_same_bits(out, x[:100])


def test_the_largest_uint64_is_not_an_index_from_the_end():
    with pytest.raises(IndexError):
        kernel_of("x, places", "x[places[i]] = 1").over(1)(np.zeros(5), np.uint64([2**64 - 1]))


def test_every_launch_is_checked_against_its_own_sizes():
    @lw.kernel
    def shift(x, offset, out):
        i = lw.index()
        out[i] = x[i + offset]

    x, out = np.arange(50.0), np.zeros(50)
    for size, length, offset in [(41, 50, 10), (40, 49, 10), (40, 50, 11), (40, 50, -1), (1, 0, 0)]:
        shift.over(40)(x, 10, out)
        assert_same_bits(out[:40], x[10:])
        with pytest.raises(IndexError):
            shift.over(size)(x[:length], offset, out)
    with pytest.raises(IndexError):
        shift.over(40)(x, 2**32, out)


def test_a_literal_negative_index_counts_from_the_end():
    @lw.kernel
    def ends(x, out):
        out[0] = x[-1]
        out[-1] = x[-3]

    out = np.zeros(2)
    ends.over(1)(np.arange(5.0), out)
    assert out.tolist() == [4, 2]
    with pytest.raises(IndexError) as caught:
        ends.over(1)(np.arange(2.0), out)
    assert_mentions(caught, "out[-1] = x[-3]")


@pytest.mark.parametrize(
    "line", ["x[1, i + 1] = 1", "x[1][i + 1] = 1", "x[1, i - 1] = 1", "x[i // 12][0] = 1"]
)
def test_each_axis_is_checked_on_its_own(line):
    with pytest.raises(IndexError) as caught:
        kernel_of("x", line).over(37)(np.zeros((3, 37)))
    assert_mentions(caught, line)


def test_the_message_gives_the_whole_shape():
    with pytest.raises(IndexError) as caught:
        kernel_of("x, j", "x[i, j] = 1").over(1)(np.zeros((123, 456)), 789)
    assert_mentions(caught, "x[i, j] = 1", 123, 456, 789)


def test_a_load_whose_value_is_not_used_is_still_checked():
    with pytest.raises(IndexError):
        kernel_of("x, out", "unused = x[i + 1]", "out[i] = 1").over(5)(np.zeros(5), np.zeros(5))


@pytest.mark.parametrize(
    "line",
    [
        "tile[i + 1] = 1",
        "out[i] = tile[i - 1]",
        "private[i // 21] = 1",
        "out[i] = private[2 - i]",
        "lw.atomic.add(tile, i + 1, 1)",
        "lw.atomic.max(out, i + 1, 1)",
        "lw.atomic.compare_exchange(out, i - 1, 0, 1)",
    ],
)
def test_shared_arrays_local_arrays_and_atomics_are_checked(line):
    kernel = kernel_of(
        "out", "tile = lw.shared(64, np.int32)", "private = lw.local(3, np.int32)", line
    )
    with pytest.raises(IndexError) as caught:
        kernel.blocks(1, 64)(np.zeros(64, np.int32))
    assert_mentions(caught, line)


def test_a_fault_in_a_function_shows_the_functions_line():
    @lw.func
    def following(x, i):
        return x[i + 1]

    @lw.kernel
    def caller(x, out):
        i = lw.index()
        out[i] = following(x, i)

    with pytest.raises(IndexError) as caught:
        caller.over(9)(np.zeros(9), np.zeros(9))
    assert_mentions(caught, "return x[i + 1]", 9)


def test_a_guard_covers_only_the_value_that_it_tested():
    kernel = kernel_of("x, out", "j = i", "if j < len(x):", "    j += 1", "    out[i] = x[j]")
    with pytest.raises(IndexError):
        kernel.over(50)(np.zeros(20), np.zeros(50))


@pytest.mark.parametrize(
    "opening",
    [
        "if i <= len(x):",
        "if i < len(out):",
        "if i < len(x) or i == 30:",
        "if not i < len(x):",
        "for i in range(len(x) + 1):",
        "for i in range(len(x), 0, -1):",
        "for i in range(len(x) - 1, -2, -1):",
    ],
)
def test_a_guard_or_a_range_that_is_slightly_wrong(opening):
    with pytest.raises(IndexError) as caught:
        kernel_of("x, out", opening, "    out[0] = x[i]").over(50)(np.zeros(20), np.zeros(50))
    assert_mentions(caught, "out[0] = x[i]")


def test_a_bad_store_is_dropped(device):
    if device != "cpu":
        pytest.skip("only the CPU works in the caller's own memory")
    storage, places = np.zeros(60), np.arange(-10, 50)
    with pytest.raises(IndexError):
        kernel_of("x, places", "x[places[i]] = 1").over(60)(storage[10:50], places)
    assert_same_bits(storage, np.pad(np.ones(40), 10))


def test_a_bad_load_gives_zero_and_the_other_threads_finish(device):
    places = np.arange(1000)
    places[3] = 1000
    out = lw.to(np.full(1000, -1.0), device)
    with pytest.raises(IndexError):
        kernel_of("x, places, out", "out[i] = x[places[i]]").over(1000)(np.ones(1000), places, out)
    assert_same_bits(lw.to_numpy(out), np.where(places == 1000, 0.0, 1.0))


# A fault must not become a hang


@pytest.mark.parametrize("start", ["0", "i"], ids=["uniform", "divergent"])
def test_a_search_for_a_missing_key_ends(start):
    kernel = kernel_of(
        "x, key, out", f"j = {start}", "while x[j] != key:", "    j += 1", "out[i] = j"
    )
    with pytest.raises(IndexError) as caught:
        kernel.over(40)(np.arange(100), -5, np.zeros(40))
    assert_mentions(caught, "while x[j] != key:", 100)


def test_a_fault_ends_the_loops_around_it_too():
    @lw.func
    def element(x, j):
        for _ in range(2):
            value = x[j]
        return value

    @lw.kernel
    def search(x, out):
        j = lw.index()
        while True:
            if element(x, j) == -5:
                break
            j += 1
        out[0] = j

    with pytest.raises(IndexError):
        search.over(40)(np.arange(100), np.zeros(1))


def test_a_thread_that_faults_still_reaches_barriers():
    @lw.kernel
    def accumulate(x, out):
        t = lw.thread_index()
        for k in range(4):
            value = x[t + k]
            lw.barrier()
            out[t] += lw.block.sum(value) + lw.warp.sum(value)

    out = np.zeros(96)
    with pytest.raises(IndexError):
        accumulate.blocks(1, 96)(np.ones(97), out)
    out[:] = 0
    accumulate.blocks(1, 96)(np.ones(99), out)
    assert (out == 4 * (96 + 32)).all()


def test_a_block_that_searches_together_for_a_missing_key_ends():
    @lw.kernel
    def search(x, out):
        j = lw.thread_index()
        while not lw.block.any(x[j] == -5):
            j += 64
        out[0] = j

    with pytest.raises(IndexError):
        search.blocks(1, 64)(np.arange(1000), np.zeros(1))


def test_a_warp_that_votes_on_a_search_ends_when_one_lane_faults():
    @lw.kernel
    def search(x, keys, out):
        i, j = lw.index(), 0
        while lw.warp.any(x[j] != keys[i]):
            if x[j] != keys[i]:
                j += 1
        out[i] = j

    keys = np.where(np.arange(32) == 7, -5, np.arange(32))
    with pytest.raises(IndexError):
        search.blocks(1, 32)(np.arange(100), keys, np.zeros(32))


# Lanes that do not run a statement


def test_idle_lanes_do_not_fault():
    def kernel(x, d, small, out):
        i = lw.index()
        n = len(x)
        if d[i] != 0:
            out[0, i] = 1000 // d[i]
        out[1, i] = i < n and x[i] > 0
        out[2, i] = i >= n or x[i] > 0
        out[3, i] = x[i - 1] if 0 < i <= n else -1
        out[4, i] = 1000 % d[i] if d[i] else -1
        for j in range(i, n, 7):
            out[5, i] += x[j]
        if i < 26:
            small[i] = i * 10
        if i >= n:
            return
        out[6, i] = x[i]

    x, d = np.arange(-20, 25), np.arange(77, dtype=np.int32) % 3
    assert_matches_python(kernel, Launch(77), x, d, np.zeros(77, np.uint8), np.zeros((7, 77), int))


def test_uniform_faults_need_a_lane_that_reaches_them():
    def kernel(empty, zero, large, flags, out):
        i = lw.index()
        if flags[i]:
            out[i] = empty[0] + 1 // zero + np.int8(large)
        for _ in range(zero):
            out[i] = empty[i]
        if zero:
            out[i] = empty[i + large]
        if not flags[i]:
            out[i] = 5
            return
        out[i] = empty[large]

    flags = np.zeros(40, bool)
    assert_matches_python(kernel, Launch(40), np.zeros(0), 0, 2**40, flags, np.zeros(40))


def test_lanes_beyond_the_launch_do_not_run():
    def kernel(x, n, total):
        i = lw.index()
        x[n - 1 - i] = 100 // (n - i)
        lw.atomic.add(total, 0, 1)

    assert_matches_python(kernel, Launch(37), np.zeros(37), 37, np.zeros(1, np.int32))


# Arithmetic


@pytest.mark.parametrize("symbol", ["//", "%"])
@pytest.mark.parametrize("divisor", ["d[i]", "d[33]", "np.uint8(d[i])", "zero", "(i - 33)"])
def test_integer_division_by_zero(symbol, divisor):
    line = f"out[i] = 100 {symbol} {divisor}"
    d = np.int32(np.arange(50) != 33)
    with pytest.raises(ZeroDivisionError) as caught:
        kernel_of("d, zero, out", line).over(50)(d, 0, np.zeros(50))
    assert_mentions(caught, line)


def test_float_division_by_zero_is_not_a_fault():
    kernel = kernel_of("zero, out", "out[0, i] = (i - 1) / zero", "out[1, i] = (i - 1.0) % zero")
    out = np.zeros((2, 3))
    kernel.over(3)(0, out)
    assert_same_bits(out, [[-np.inf, np.nan, np.inf], [np.nan] * 3])


@pytest.mark.parametrize(
    "line",
    [
        "x[i] = i + n",
        "x[i] = -n",
        "x[i] = n * 256",
        "out[i] = np.uint8(i + n)",
        "out[i] = x.dtype.type(i - n)",
        "out[i] = x[i] + (i + n)",
        "out[i] = x[i] & -n",
        "out[i] = np.int32(n << 31)",
        "out[i] = np.uint64(i - n)",
        "out[i] = max(x[i], i + n)",
        "byte = i + n",
    ],
)
def test_a_weak_int_must_fit_a_narrower_type(line):
    kernel = kernel_of("x, n, out", "byte = x[i]", line, "out[i] += byte")
    x, out = np.zeros(256, np.uint8), np.zeros(256)
    kernel.over(256)(x, 0, out)
    with pytest.raises(OverflowError) as caught:
        kernel.over(256)(x, 1, out)
    assert_mentions(caught, line)


@pytest.mark.parametrize("line", ["x[i] = 256", "x[i] += 300", "x[i] = np.int8(128)", "x[i] &= -2"])
def test_a_constant_must_fit_too(line):
    with pytest.raises(OverflowError) as caught:
        kernel_of("x", line).over(1)(np.zeros(1, np.uint8))
    assert_mentions(caught, line)


def test_an_unchecked_kernel_is_checked_in_the_tests():
    @lw.kernel(checked=False)
    def shift(x, out):
        i = lw.index()
        out[i] = x[i + 1]

    with pytest.raises(IndexError):
        shift.over(8)(np.zeros(9)[:8], np.zeros(8))
