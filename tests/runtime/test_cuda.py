"""CuPy's arrays, CUDA's streams, and the libraries that share them."""

import contextlib
import gc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse

import lanework as lw
from lanework.sparse import Matrix
from tests.runtime.support import (
    Packed,
    assert_holds,
    delay,
    double,
    doubled,
    fill_slowly,
    gather,
    increment,
    rehearsed,
)

SIZE = 1 << 20

SPIN = """
extern "C" __global__ void spin(long long address) {
    for (long long start = clock64(); clock64() - start < 1ll << 33;)
        if (*(volatile int*)address) return;
}
"""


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


@pytest.fixture
def stalled(cupy):
    """A context that stops CuPy's current stream, for a few seconds at most."""
    spin = cupy.RawKernel(SPIN, "spin")

    @contextlib.contextmanager
    def stall(really=True):
        released = lw.pinned(1, np.int32)
        released[0] = not really
        spin((1,), (1,), (np.int64(released.ctypes.data),))
        try:
            yield
        finally:
            released[0] = 1
            lw.synchronize()

    return stall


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


def test_a_stalled_stream_holds_up_neither_the_host_nor_another_stream(stalled):
    first, second = lw.Stream(), lw.Stream()
    host, places = lw.pinned(SIZE, np.float32), lw.to([0], first.device)
    x, y = lw.zeros(SIZE, np.float32), lw.zeros(SIZE, np.float32)

    def scenario(value):
        with first, lw.use(deferred=True), stalled(value == 2):
            lw.copy(host, x, wait=False)
            gather.over(1)(x, places, x[1:])
            lw.copy(x, host, wait=False)
            event = lw.Event().record()
            with second:
                increment.over(SIZE)(y)
                assert_holds(y, value)
            assert value == 1 or not (event.done or first.done)

    rehearsed(scenario)


def test_cupy_works_in_our_stream_and_its_memory_is_looked_after(cupy):
    owner, reader, out = lw.Stream(), lw.Stream(), cupy.zeros(SIZE)

    def scenario(value):
        with owner:
            x = cupy.full(SIZE, float(value))
        reader.wait(owner)
        with reader:
            delay(reader.device)
            cupy.multiply(x, 2, out=out)
        del x
        with owner:
            others = [cupy.zeros(SIZE) for _ in range(4)]
        assert_holds(out, 2 * value)
        del others

    rehearsed(scenario)


def test_a_streams_memory_goes_back_to_the_pool(cupy):
    pool, first, second = cupy.get_default_memory_pool(), lw.Stream(), lw.Stream()
    delay(first.device)
    gc.collect()
    lw.synchronize()
    before = pool.used_bytes()
    with second:
        delay(second.device)
    with first:
        for _ in range(3):
            lw.empty(SIZE)
    lw.synchronize()
    assert pool.used_bytes() <= before


@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_our_stream_inside_another_librarys(cupy, device, library, request):
    if library == "torch":
        torch = request.getfixturevalue("torch")
        x, side = torch.zeros(SIZE, device=device), torch.cuda.Stream(device)
        outer, pause = (lambda: torch.cuda.stream(side)), lambda: torch.cuda._sleep(100_000_000)
    else:
        x, side = cupy.zeros(SIZE), cupy.cuda.Stream(non_blocking=True)
        outer, pause = (lambda: side), lambda: delay(device)
    ours = lw.Stream()
    lw.synchronize()

    def scenario(value):
        with outer():
            pause()
            x[...] = value
            with ours:
                double.over(SIZE)(x, x)
                delay(device)
                increment.over(SIZE)(x)
            assert bool((x == 2 * value + 1).all())

    rehearsed(scenario)


def test_pytorch_works_in_our_stream_and_its_memory_is_looked_after(cupy, torch, device):
    out, owner, reader = torch.zeros(SIZE, device=device), lw.Stream(), lw.Stream()

    def scenario(value):
        with owner:
            assert torch.cuda.current_stream().cuda_stream == cupy.cuda.get_current_stream().ptr
            x = torch.full((SIZE,), float(value), device=device)
        reader.wait(owner)
        with reader:
            delay(device)
            double.over(SIZE)(x, out)
        del x
        with owner:
            others = [torch.zeros(SIZE, device=device) for _ in range(4)]
        assert bool((out == 2 * value).all())
        del others

    rehearsed(scenario)
    assert torch.cuda.current_stream() == torch.cuda.default_stream()


def test_launches_on_two_of_pytorchs_streams_are_independent(cupy, torch, device, stalled):
    x, y = torch.zeros(8, device=device), torch.zeros(8, device=device)
    first, second = torch.cuda.Stream(device), torch.cuda.Stream(device)
    lw.synchronize()

    def scenario(value):
        with contextlib.ExitStack() as stack:
            handle = SimpleNamespace(__cuda_stream__=lambda: (0, first.cuda_stream))
            with cupy.cuda.Stream.from_external(handle):
                stack.enter_context(stalled(value == 2))
            for stream, tensor in ((first, x), (second, y)):
                with torch.cuda.stream(stream):
                    increment.over(8)(tensor)
            second.synchronize()
            assert value == 1 or not first.query()

    rehearsed(scenario)


def test_a_tensor_and_a_cupy_array_on_different_streams(cupy, torch, device):
    x, out, side = cupy.zeros(SIZE), torch.zeros(SIZE, device=device), torch.cuda.Stream(device)
    lw.synchronize()

    def scenario(value):
        delay(device)
        x.fill(value)
        with torch.cuda.stream(side):
            double.over(SIZE)(x, out)
            torch.cuda._sleep(100_000_000)
            double.over(SIZE)(out, x)
        assert_holds(x, 4 * value)

    rehearsed(scenario)


def test_events_follow_pytorchs_current_stream(torch, device):
    x, first, second = torch.zeros(SIZE, device=device), torch.cuda.Stream(), torch.cuda.Stream()
    lw.synchronize()

    def scenario(value):
        with torch.cuda.stream(first):
            torch.cuda._sleep(100_000_000)
            increment.over(SIZE)(x)
            event = lw.Event().record()
        with torch.cuda.stream(second):
            event.wait()
            assert bool((x == value).all())

    rehearsed(scenario)


def test_a_result_obeys_record_stream(torch, device):
    x, side = torch.ones(SIZE, device=device), torch.cuda.Stream(device)

    def scenario(value):
        result = doubled(value * x)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(100_000_000)
            total = result + 1
        result.record_stream(side)
        del result
        others = [doubled(x * 0) for _ in range(4)]
        side.synchronize()
        assert bool((total == 2 * value + 1).all())
        del others

    rehearsed(scenario)


def test_a_pytorch_graph_captures_kernels_and_library_calls(torch, device, monkeypatch):
    monkeypatch.setenv("LANEWORK_CHECK", "0")
    x, graph = torch.zeros(SIZE, device=device), torch.cuda.CUDAGraph()

    def work():
        increment.over(SIZE)(x)
        return lw.primitives.sum(doubled(x))

    work()
    with torch.cuda.graph(graph):
        total = work()
    for count in (2, 3):
        graph.replay()
        assert total.item() == 2 * count * SIZE


@pytest.mark.parametrize("protocol", ["dlpack", "interface"])
def test_another_librarys_array_that_is_still_being_written(cupy, device, protocol):
    x, side = cupy.zeros((4, SIZE), np.float32), cupy.cuda.Stream(non_blocking=True)
    view = x[::2]
    lw.synchronize()

    class OnItsStream(Packed):
        def __dlpack__(self, **options):
            with side:
                return super().__dlpack__(**options)

    def scenario(value):
        with side:
            delay(device)
            x.fill(value)
            described = SimpleNamespace(__cuda_array_interface__=view.__cuda_array_interface__)
        foreign = OnItsStream(view) if protocol == "dlpack" else described
        increment.over(view.shape)(foreign)
        delay(device)
        increment.over(view.shape)(foreign)
        with side:
            assert x.min(axis=1).tolist() == [value + 2, value] * 2
        assert isinstance(doubled(foreign), cupy.ndarray)

    rehearsed(scenario)


def test_a_cuda_interface_may_be_read_only(cupy):
    x = cupy.zeros(3)
    described = {**x.__cuda_array_interface__, "data": (x.data.ptr, True)}
    with pytest.raises(ValueError, match="read-only"):
        increment.over(3)(SimpleNamespace(__cuda_array_interface__=described))


def test_a_launch_in_which_every_thread_faults(cupy):
    x, places = cupy.zeros(4), cupy.full(16 * SIZE, 4, np.int8)
    with pytest.raises(IndexError, match="index 4"):
        gather.over(places.size)(x, places, places.copy())
    gather.over(1)(x, places[:1] * 0, x[1:])


def test_what_an_occupancy_estimate_needs(cupy, device):
    @lw.kernel
    def through_shared(x):
        tile = lw.shared(64, np.float64)
        tile[lw.thread_index()] = x[lw.index()]
        lw.barrier()
        x[lw.index()] = tile[63 - lw.thread_index()]

    gpu, x = lw.device(device), cupy.zeros(64)
    with lw.record() as step:
        through_shared.blocks(1, 64)(x)
    usage, unit = gpu.usage(step.calls()[0][0].executable), gpu.limits.multiprocessor
    assert (usage.shared_bytes, usage.local_bytes) == (512, 0)
    assert 4 <= usage.registers <= 64
    assert unit.threads == cupy.cuda.Device().attributes["MaxThreadsPerMultiProcessor"]
    assert unit.shared_bytes >= gpu.limits.shared_bytes + unit.reserved_shared_bytes


def test_the_energy_counter_rises(device):
    gpu = lw.device(device)
    if (before := gpu.joules()) is None:
        pytest.skip("needs nvidia-ml-py and a GPU with an energy counter")
    for _ in range(10):
        delay(device)
    lw.synchronize()
    assert gpu.joules() > before


def test_a_much_repeated_call_follows_the_stream_and_the_thread(cupy, stalled, monkeypatch):
    monkeypatch.delenv("LANEWORK_CHECK", raising=False)
    M = Matrix(scipy.sparse.eye_array(100, format="csr") * 2, "csr", "cuda")
    x, y = cupy.ones(100), cupy.zeros(100)
    for _ in range(200):
        M.matvec(x, out=y)
    x.fill(2)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(M.matvec, x, out=y).result()
    assert_holds(y, [4] * 100)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        with stalled():
            x.fill(3)
            M.matvec(x, out=y)
        assert_holds(y, [6] * 100)
        stream.begin_capture()
        M.matvec(x, out=y)
        graph = stream.end_capture()
        x.fill(4)
        graph.launch()
        assert_holds(y, [8] * 100)


def test_overlapping_launches_see_each_others_results(cupy, monkeypatch):
    @lw.kernel(checked=False)
    def mirror(x, out):
        out[lw.index()] = x[len(x) - 1 - lw.index()] + 1

    monkeypatch.delenv("LANEWORK_CHECK", raising=False)
    for size in (1000, 100_000, 4 * SIZE):
        x, y = cupy.arange(size), cupy.zeros(size, int)
        for _ in range(300):
            mirror.over(size)(x, y)
            mirror.over(size)(y, x)
        assert_holds(x, np.arange(size) + 600)
