"""CuPy's arrays, and streams."""

import numpy as np
import pytest

import lanework as lw
from tests.runtime.support import assert_holds, double, doubled, increment

SIZE = 1 << 20


@pytest.fixture(autouse=True)
def cupy(device):
    if not device.startswith("cuda"):
        pytest.skip("needs --device cuda")
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Device(int(device.partition(":")[2])):
        yield cupy


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch was built without CUDA")
    return torch


@lw.kernel
def fill_slowly(x, rounds):
    value = np.float32(0)
    for _ in range(rounds):
        value = value * 0.5 + 1
    x[lw.index()] = value


@pytest.mark.follows_data
def test_cupy_arrays_are_used_in_place_and_come_back(cupy, device):
    x = cupy.arange(12.0).reshape(3, 4)
    increment.over((2, 3))(x.T[::-2])
    assert x[0].tolist() == [0, 2, 2, 4]
    assert lw.to(x, device).data.ptr == x.data.ptr
    result = doubled(cupy.broadcast_to(x[0], (2, 4)))
    assert isinstance(result, cupy.ndarray)
    assert result.tolist() == [[0, 4, 4, 8]] * 2


def test_views_that_start_off_a_16_byte_border(cupy):
    x = cupy.arange(1000, dtype=np.float32)
    for start in range(5):
        out = cupy.zeros(1000, np.float32)
        double.over(900)(x[start:], out[4 - start :])
        assert_holds(out[4 - start :][:900], 2 * np.arange(start, start + 900))


def test_an_unaligned_cupy_array_is_refused(cupy):
    increment.over(2)(cupy.zeros(2, np.float32))
    x = cupy.ndarray(2, np.float32, cupy.zeros(16, np.uint8).data + 1)
    with pytest.raises(ValueError, match="aligned"):
        increment.over(2)(x)


@pytest.mark.follows_data
def test_arrays_on_two_accelerators_need_a_choice(cupy, monkeypatch):
    monkeypatch.delenv("LANEWORK_DEVICE", raising=False)
    with pytest.raises(ValueError, match="device="):
        double.over(1)(cupy.zeros(1), lw.zeros(1, device="opaque"))


def test_launches_and_steps_queue_on_cupys_current_stream(cupy):
    x, out = cupy.zeros(SIZE, np.float32), cupy.zeros(SIZE, np.float32)
    with lw.record() as step:
        double.over(SIZE)(x, out)
    step.run()
    with cupy.cuda.Stream(non_blocking=True):
        for finish in (step.run, lambda: double.over(SIZE)(x, out)):
            x.fill(0)
            out.fill(0)
            fill_slowly.over(SIZE)(x, 200_000)
            x[...] += 1
            finish()
            assert bool((out == 6).all())


def test_synchronize_waits_for_every_stream(cupy):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.zeros(SIZE, np.float32)
        fill_slowly.over(SIZE)(x, 200_000)
    lw.synchronize()
    assert stream.done


@pytest.mark.parametrize(
    "how", ["kernel", "operation", "step", "recorded operation", "copy", "host"]
)
def test_a_tensor_that_a_side_stream_is_still_writing(torch, device, how):
    x, out = torch.zeros(SIZE, device=device), torch.zeros(SIZE, device=device)
    with lw.record() as step:
        double.over(SIZE)(x, out)
    with lw.record() as library_step:
        result = doubled(x)
    work = {
        "kernel": lambda: double.over(SIZE)(x, out),
        "operation": lambda: out.copy_(doubled(x)),
        "step": step.run,
        "recorded operation": lambda: library_step.run() and out.copy_(result),
        "copy": lambda: lw.copy(2 * x, out),
        "host": lambda: out.copy_(torch.from_numpy(2 * lw.to_numpy(x))),
    }[how]
    # Compiling would give the stream time to finish.
    work()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream(device)):
        torch.cuda._sleep(200_000_000)
        x.fill_(3)
        work()
        assert bool((out == 6).all())


def test_pytorch_sees_what_a_slow_kernel_wrote_on_its_stream(torch, device):
    with torch.cuda.stream(torch.cuda.Stream(device)):
        x = torch.zeros(SIZE, device=device)
        fill_slowly.over(SIZE)(x, 200_000)
        assert bool((x == 2).all())


def test_pinned_host_memory_may_change_once_it_is_sent(torch, device):
    host = torch.ones(SIZE).pin_memory()
    fill_slowly.over(SIZE)(lw.empty(SIZE, np.float32), 200_000)
    there = lw.to(host, device)
    host.zero_()
    assert (lw.to_numpy(there) == 1).all()
