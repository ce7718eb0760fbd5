"""Random kernels give the same bits as plain Python. LANEWORK_FUZZ_SEEDS=start:stop runs others.

About one kernel in 500 fails falsely, for a constant beyond 64 bits: the oracle wraps it, and the
compiler keeps it exact.
"""

import os

import pytest

from tests.compiler import harness, oracle
from tests.compiler.random_kernels import generate


def seeds(count):
    start, stop = os.environ.get("LANEWORK_FUZZ_SEEDS", f"0:{count}").split(":")
    return range(int(start), int(stop))


def assert_agrees_with_python(case):
    print(case)  # pytest shows this if the test fails, however it does.
    kernel = harness.load(case.source)
    actual, expected = case.arguments(), case.arguments()
    try:
        oracle.run(case.source, case.launch, expected.values())
    except IndexError:
        assert case.risky_line, "the generator wrote a bad index by mistake"
        with pytest.raises(IndexError) as caught:
            harness.run(kernel, case.launch, actual.values())
        assert case.risky_line in str(caught.value)
        return
    harness.run(kernel, case.launch, actual.values())
    for name in case.arrays:
        harness.assert_same_bits(actual[name], expected[name], name)
        harness.assert_same_bits(actual[name].base, expected[name].base, f"the storage of {name}")


@pytest.mark.parametrize("seed", seeds(60))
def test_over(seed):
    assert_agrees_with_python(generate("over", seed))


@pytest.mark.parametrize("seed", seeds(30))
def test_blocks(seed):
    assert_agrees_with_python(generate("blocks", seed))
