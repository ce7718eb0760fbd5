import pytest
import scipy.io
import scipy.sparse

import lanework as lw
from lanework.sparse.formats import FORMATS
from lanework.sparse.model import prediction, timing
from tests.sparse.made_up import calibrate_as  # noqa: F401
from tests.sparse.support import banded, noise

pytestmark = pytest.mark.large


@pytest.fixture
def spmv(run, device, tmp_path, monkeypatch, calibrate_as):  # noqa: F811
    """The command, with a stopwatch that always shows a millisecond."""
    full = scipy.sparse.csr_array(noise((1, 5000)))
    scipy.io.mmwrite(tmp_path / "A.mtx", scipy.sparse.vstack([full, banded(4000, 5000)]))
    monkeypatch.setattr(timing, "_seconds_each", lambda *arguments: 1e-3)
    return lambda *arguments: run("spmv", "--device", device, *arguments)


@pytest.fixture
def two_formats(monkeypatch):
    """Compiling every format takes long."""
    monkeypatch.setattr(prediction, "FORMATS", ("csr", "ell"))


@pytest.mark.usefixtures("two_formats")
def test_json_has_predicted_beside_measured(spmv):
    report = spmv("A.mtx", "--json").json()
    csr, ell = report["formats"].values()
    assert (report["rows"], report["columns"], report["fastest"]) == (4001, 5000, "csr")
    assert csr["predicted"] * 1e9 == pytest.approx(csr["bytes"] + 8 * 9001, rel=0.05)
    assert (csr["measured"], csr["refusal"]) == (1e-3, None)
    assert report["mean_error"] == -csr["error"] == pytest.approx(1 - csr["predicted"] / 1e-3)
    assert (ell["predicted"], ell["measured"]) == (None, None)
    assert "5,000 entries of the longest" in ell["refusal"]


@pytest.mark.usefixtures("two_formats")
def test_the_table(spmv):
    lines = {line.split()[0]: line for line in spmv("A.mtx").stdout.splitlines() if line}
    assert lines["format"].split() == ["format", "predicted", "measured", "error", "bytes"]
    assert "1,000.0 us" in lines["csr"]
    assert lines["csr"].endswith("fastest")
    assert lines["ell"].startswith("ell    does not fit: padding")


@pytest.mark.usefixtures("two_formats")
def test_a_simulator_is_not_timed(spmv, device, monkeypatch):
    monkeypatch.setattr(lw.device(device), "simulated", True)
    report = spmv("A.mtx", "--json").json()
    assert report["formats"]["csr"]["measured"] is report["fastest"] is report["mean_error"] is None


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["young1c.mtx", "Ragusa16.mtx", "full_symmetric.mtx"])
def test_real_files_in_every_format(spmv, data, name):
    formats = spmv(data / "sparse" / name, "--json").json()["formats"]
    assert list(formats) == list(FORMATS)
    assert all(row["predicted"] > 0 and row["measured"] > 0 for row in formats.values())


def test_bad_input(spmv, tmp_path):
    spmv("missing.mtx").assert_failed(2, "missing.mtx")
    (tmp_path / "cut.mtx").write_bytes((tmp_path / "A.mtx").read_bytes()[:999])
    spmv("cut.mtx").assert_failed(2, "cut.mtx")
    spmv("A.mtx", "--device", "abacus").assert_failed(2, "abacus")
