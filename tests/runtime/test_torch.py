"""PyTorch's tensors, which are on the GPU when the tests are."""

import numpy as np
import pytest

import lanework as lw
from tests.runtime.support import assert_holds, double, doubled, increment, viewed

torch = pytest.importorskip("torch")


@pytest.fixture
def place(device):
    if not device.startswith("cuda"):
        return "cpu"
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch was built without CUDA")
    return device


@pytest.fixture
def x(place):
    return torch.arange(12.0, device=place).reshape(3, 4)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int64", "float32", "float64"])
def test_a_kernel_writes_through_a_view(x, dtype):
    x = x.to(getattr(torch, dtype))
    increment.over((2, 3))(x.T[1::2])
    assert x[2].tolist() == [8, 10, 10, 12]


def test_an_expanded_input_beside_a_numpy_output(x):
    out = np.zeros((5, 4))
    double.over((5, 4))(x[1].expand(5, 4), out)
    assert_holds(out, [[8, 10, 12, 14]] * 5)


def test_a_tensor_is_not_copied(x, place):
    increment.over((3, 4), device=place)(lw.to(x, place))
    assert x[0].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("where", [None, "cpu", "opaque"])
def test_a_result_is_a_tensor_beside_the_input(x, where):
    for tensor in (x, x.T, x[:0], x > 3):
        result = doubled(tensor, device=where)
        assert (result.device, result.dtype) == (x.device, tensor.dtype)
        assert torch.equal(result, (2 * tensor).to(tensor.dtype))


@pytest.mark.filterwarnings("error")
def test_a_result_that_pytorch_cannot_view(x):
    assert torch.equal(viewed(x, np.s_[::-1]), x.flip(0))
    assert torch.equal(viewed(x, 1), x[1])
    assert viewed(x, (1, 2)).item() == 6


def test_the_conjugate_and_negative_bits(place):
    z = torch.tensor([1 + 2j, 3 - 4j], device=place)
    assert_holds(z.conj(), [1 - 2j, 3 + 4j])
    negated = z.conj().imag
    assert negated.is_neg()
    assert doubled(negated).tolist() == [-4, 8]
    increment.over(2)(negated)
    assert z.tolist() == [1 + 1j, 3 - 5j]
    lw.copy(np.complex64([1j, 2j]), z.conj())
    assert z.tolist() == [-1j, -2j]


def test_an_unaligned_tensor():
    x = torch.frombuffer(bytearray(401), dtype=torch.int32, offset=1)
    increment.over(100)(x)
    assert x.tolist() == [1] * 100


def test_a_recorded_operation_follows_its_input(x, place):
    with lw.record(place) as step:
        result = doubled(x)
    x += 1
    step.run()
    assert torch.equal(result, 2 * x)


def test_autograd_notices_a_write_and_not_a_read(x):
    weight = torch.ones_like(x, requires_grad=True)
    loss = (weight * x).sum()
    double.over((3, 4))(x, torch.empty_like(x))
    loss.backward(retain_graph=True)
    increment.over((3, 4))(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_copy_and_each_run_of_a_step_bump_the_version(x, place):
    with lw.record(place) as step:
        increment.over((3, 4))(x)
    versions = [x._version]
    for write in (lambda: lw.copy(np.zeros((3, 4)), x), step.run, step.run):
        write()
        versions.append(x._version)
    assert versions == sorted(set(versions))
    assert (x == 2).all()


def test_a_tensor_made_in_inference_mode(place):
    with torch.inference_mode():
        x = torch.zeros(2, device=place)
        increment.over(2)(x)
    assert x.tolist() == [1, 1]


def test_tensors_that_are_refused(x):
    for tensor, error, advice in [
        (x.clone().requires_grad_(), ValueError, "detach"),
        (torch.nn.Parameter(x), ValueError, "detach"),
        (x.bfloat16(), TypeError, "bfloat16"),
        (x.to_sparse(), TypeError, "dense"),
        (x.to("meta"), lw.DeviceError, "meta"),
    ]:
        with pytest.raises(error, match=advice):
            increment.over((3, 4))(tensor)
        with pytest.raises(error, match=advice):
            doubled(tensor)


@pytest.mark.parametrize("dtype", ["float16", "complex64", "complex128"])
def test_half_and_complex_tensors(x, dtype):
    x = x.to(getattr(torch, dtype))
    if x.is_complex():
        x = (x * (1 + 2j)).conj()
    expected = x + 1
    increment.over((4, 3))(x.T)
    assert torch.equal(x, expected)
    assert torch.equal(doubled(x[:, ::2]), 2 * expected[:, ::2])


def test_a_write_is_noticed_although_the_launch_faults(x):
    version = x._version
    with pytest.raises(IndexError):
        increment.over((4, 4))(x)
    assert x._version > version
    assert x[0].tolist() == [1, 2, 3, 4]


def test_repeated_calls_follow_the_tensor(place):
    from lanework.primitives import cumsum, sum

    for k in range(5):
        x = torch.arange(12.0, device=place).reshape(3, 4) + k
        for view in (x, x.T, torch._neg_view(x)):
            scanned, total = cumsum(view, axis=1), sum(view)
            assert scanned.device == total.device == x.device
            assert scanned.tolist() == view.cumsum(1).tolist()
            assert total.item() == view.sum().item()
    with pytest.raises(ValueError, match="no gradient"):
        sum(x.requires_grad_())
