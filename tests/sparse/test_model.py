"""The performance model: its statistics, its terms, its fit, its cache and its choice."""

import math

import numpy as np
import pytest
import scipy.sparse

import lanework as lw
from lanework.runtime import cache
from lanework.runtime.buffer import Buffer
from lanework.runtime.operation import operation
from lanework.runtime.step import record
from lanework.sparse import Matrix, gallery, predict
from lanework.sparse.compressed import to_scipy
from lanework.sparse.formats import FORMATS
from lanework.sparse.formats.stages import CAPACITIES
from lanework.sparse.model import calibration, choice, prediction, statistics, store
from lanework.sparse.model.costs import KERNELS, Products, cheapest, stages_of
from lanework.sparse.model.statistics import statistics_of
from lanework.sparse.model.synthetic import Recipe, synthesize
from lanework.sparse.products import multiply
from lanework.sparse.sources import compressed_rows
from tests.sparse.made_up import bytes_only, calibrate_as  # noqa: F401
from tests.sparse.support import banded, noise, read, scattered, with_values

pytestmark = pytest.mark.usefixtures("calibrate_as")


@operation
def describe(A, hasty=False):
    return statistics_of(compressed_rows(A), hasty=hasty)


@operation
def chosen(A, products):
    return choice.choose_format(compressed_rows(A), products)


def spike(size):
    full = scipy.sparse.csr_array(noise((1, size)))
    return scipy.sparse.vstack([full, banded(size - 1, size)], format="csr")


def blocks(nodes):
    A = scipy.sparse.kron(scattered(nodes, nodes, 6), np.ones((4, 4)), format="csr")
    return with_values(A, noise(A.nnz))


def drifting(size):
    rows = np.arange(size).repeat(7)
    columns = rows + rows // 32 * 3 + np.tile(np.arange(7), size)
    return scipy.sparse.csr_array((noise(len(rows)), (rows, columns)))


MATRICES = {
    "band": lambda: banded(3000, 3000, range(-4, 5)),
    "drifting": lambda: drifting(3000),
    "blocks": lambda: blocks(250),
    "scattered": lambda: scattered(3000, 2000, 9),
    "spike": lambda: spike(5000),
}


@pytest.mark.parametrize(
    ("name", "format"),
    [
        pytest.param(
            name, format, marks=() if (name, format) == ("band", "csr") else pytest.mark.thorough
        )
        for name in MATRICES
        for format in FORMATS
    ],
)
def test_a_format_is_refused_or_moves_the_bytes_that_were_predicted(name, format):
    A = MATRICES[name]()
    seconds = predict(A)[format]
    if math.isinf(seconds):
        with pytest.raises(ValueError, match="does not fit"):
            Matrix(A, format)
    elif format not in ("ell", "brcp", "hyb") and name != "spike":
        # The others skip some of their bytes, or pass over the result more than once.
        moved = Matrix(A, format).nbytes + 8 * sum(A.shape)
        assert seconds * 1e9 == pytest.approx(moved, rel=0.2)
    else:
        assert seconds * 1e9 == pytest.approx(Matrix(A, format).nbytes, rel=1.5)


@operation
def launches(M):
    x, y = (Buffer.empty(M.device, size, M.dtype) for size in reversed(M.shape))
    with record(M.device) as step:
        multiply(M.storage(), x, y)
    return len(step.calls())


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n == "spike" else pytest.mark.thorough) for n in MATRICES]
)
def test_each_format_states_its_launches(name):
    A = MATRICES[name]()
    stated = stages_of(describe(A), tuple(FORMATS) if name != "spike" else ("csr", "sell", "brcp"))
    assert {format: launches(Matrix(A, format)) for format in stated} == {
        format: len(stages) for format, stages in stated.items()
    }


def test_every_format_has_a_time_which_is_infinite_if_it_would_refuse():
    seconds = predict(spike(5000))
    assert list(seconds) == list(FORMATS)
    assert [format for format, each in seconds.items() if math.isinf(each)] == ["ell"]
    assert min(seconds.values()) > 0


def test_the_time_follows_the_calibration(calibrate_as, device):  # noqa: F811
    A = MATRICES["band"]()
    slow = predict(A)
    calibrate_as(bytes_only(lw.device(device), 4e9))
    assert predict(A) == pytest.approx({format: each / 4 for format, each in slow.items()})


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (5, 4)])
def test_a_matrix_without_entries_fits_every_format(shape):
    seconds = predict(scipy.sparse.csr_array(shape), calibrate=False)
    assert all(0 < each < math.inf for each in seconds.values())


@pytest.mark.parametrize("shape", [(1, 1), (1, 300), (300, 1), (33, 130)])
def test_odd_shapes(shape, calibrate_as, device):  # noqa: F811
    calibrate_as(store.built_in(lw.device(device)))
    assert all(0 < each < 0.1 for each in predict(noise(shape)).values())


@pytest.mark.thorough
@pytest.mark.parametrize("dtype", [bool, np.int8, np.int64, np.float32, np.complex64, complex])
def test_other_types(dtype):
    A = MATRICES["scattered"]().astype(dtype)
    assert predict(A)["csr"] * 1e9 == pytest.approx(Matrix(A, "csr").nbytes, rel=0.5)


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["1138_bus.mtx", "bcsstk18.mtx.gz", "young1c.mtx", "Erdos971.mtx"])
def test_real_matrices_fit_the_formats_that_have_a_time(data, name):
    A = read(data, name)
    for format, seconds in predict(A).items():
        try:
            Matrix(A, format)
        except ValueError:
            assert math.isinf(seconds)
        else:
            assert math.isfinite(seconds)


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="two axes"):
        predict(np.ones(3))
    A = banded(5, 5)
    A.indices[0] = 9
    with pytest.raises(ValueError, match="out of range"):
        predict(A)


def distinct_per_entry(groups, keys):
    return len(set(zip(groups.tolist(), keys.tolist(), strict=True))) / len(keys)


@pytest.mark.parametrize("name", ["drifting", "blocks", "scattered"])
def test_probes_agree_with_counting(name):
    A = MATRICES[name]()
    rows, columns = A.tocoo().coords
    places, locality = np.arange(A.nnz), describe(A).locality
    steps = rows // 32 * 1000 + places - A.indptr[rows]
    counted = [
        distinct_per_entry(places // 32, columns // 4),
        distinct_per_entry(steps, columns // 4),
        distinct_per_entry(steps, columns // 16),
        distinct_per_entry(rows // 32, columns - rows),
    ]
    probed = [locality.short.along.sectors, *locality.short.across[:2], locality.diagonals]
    assert probed == pytest.approx(counted, rel=0.15)


def test_scattered_reads_miss_a_cache_as_far_as_x_exceeds_it_and_a_bands_do_not():
    width = 1 << 14
    misses = describe(scattered(4000, width, 15)).short.along.misses
    assert np.interp(8 * width / 4, CAPACITIES, misses) == pytest.approx(0.75, abs=0.1)
    assert np.interp(8 * width * 16, CAPACITIES, misses) < 0.03
    assert describe(banded(width, width)).short.along.misses.max() < 0.05


@pytest.mark.parametrize("symmetric", [True, False])
def test_mirrored_diagonals_are_foreseen(symmetric, device):
    size = max(lw.device(device).tuning.cache_bytes // 16, 1000)
    A = banded(size, size, (-2, 0, 2))
    planes = describe((A + A.T).tocsr() if symmetric else A).planes
    assert planes == ((3, 2, 1) if symmetric else (3, 3, 0))


@pytest.mark.parametrize(
    ("name", "formats"),
    [
        ("band", {"dia"}),
        ("drifting", {"bdia"}),
        ("scattered", {"sell"}),
        ("spike", {"csr", "sell", "hyb"}),
    ],
)
def test_auto_takes_the_format_with_the_fewest_bytes_if_nothing_else_counts(name, formats):
    assert chosen(MATRICES[name](), 10**9) in formats


def test_a_conversion_must_repay_itself(device):
    speeds, matrix = bytes_only(lw.device(device)), describe(MATRICES["band"](), hasty=True)
    speeds.conversions[list(FORMATS).index("csr")] /= 100
    assert [cheapest(matrix, count, speeds) for count in (10, 100)] == ["csr", "dia"]


def test_auto_neither_calibrates_nor_looks_at_a_matrix_where_that_cannot_pay(monkeypatch):
    monkeypatch.setattr(store, "calibrated", lambda device: None)
    monkeypatch.setattr(calibration, "run_trials", pytest.fail)
    assert chosen(MATRICES["band"](), 10**9) in ("dia", "bdia")
    monkeypatch.setattr(statistics, "statistics_of", pytest.fail)
    assert chosen(gallery.poisson(8), 1000) == chosen(MATRICES["band"](), 1) == "csr"


@pytest.mark.parametrize("number", range(len(calibration._PLAN)))
def test_synthetic_matrices_are_sorted_and_in_range(number, device):
    recipe = calibration._PLAN[number][0]
    for entries in (1, 1500):
        A = to_scipy(synthesize(recipe, entries, lw.device(device), np.float32))
        A.check_format(full_check=True)
        assert A.has_canonical_format
    assert 100 < A.nnz < 3000


def test_a_shuffled_synthetic_matrix_has_the_same_rows_in_another_order(device):
    recipe = Recipe(8, 0.2, reach=2)
    plain, shuffled = (
        np.diff(to_scipy(synthesize(each, 800, lw.device(device), np.float32)).indptr).tolist()
        for each in (recipe, recipe._replace(shuffled=True))
    )
    assert shuffled != plain
    assert sorted(shuffled) == sorted(plain)


@pytest.mark.large
def test_a_fit_finds_a_made_up_device_and_foretells_other_matrices(device):
    place, random = lw.device(device), np.random.default_rng(0)
    prior = store.built_in(place)
    truth = prior._replace(
        kernels=prior.kernels * random.uniform(1, 3, (len(KERNELS), 1)),
        shared=prior.shared._replace(call=2 * prior.shared.call),
    )

    def trials(matrices):
        for recipe, entries in matrices:
            matrix = describe(synthesize(recipe, entries, place, np.float64))
            for format, stages in stages_of(matrix, tuple(FORMATS)).items():
                product = Products([stages])
                times = product.called(truth)[0], product.recorded(truth)[0]
                yield calibration.Trial(matrix, format, *times, 1e-3 + 1e-8 * matrix.entries)

    def mean_error(speeds):
        products = Products([stages_of(t.matrix, (t.format,))[t.format] for t in unseen])
        return np.mean(abs(products.called(speeds) / [t.called for t in unseen] - 1))

    unseen = list(trials([(Recipe(25, 0.2, reach=90), 30_000), (Recipe(7), 20_000)]))
    plan = [(recipe, min(entries, 40_000)) for recipe, entries in calibration.plan(place)]
    fitted = calibration.fit(list(trials(plan)), prior)
    assert mean_error(prior) > 0.2
    assert mean_error(fitted) < 0.05
    assert fitted.conversion("sell", 30_000, 3000) == pytest.approx(1.3e-3, rel=0.3)


@pytest.mark.thorough
@pytest.mark.large
def test_a_whole_calibration_gives_usable_coefficients(device):
    place = lw.device(device)
    trials = calibration.run_trials(place, calibration.plan(place)[:8])
    assert {trial.format for trial in trials} == set(FORMATS)
    flat = calibration.fit(trials, store.built_in(place)).flat()
    assert np.all(np.isfinite(flat) & (flat > 0))


class TestCache:
    @pytest.fixture(autouse=True)
    def runs(self, monkeypatch, tmp_path, device, calibrate_as):  # noqa: F811
        """The calibrations so far, each of which finds the same."""
        self.device, self.runs = lw.device(device), []
        self.speeds = bytes_only(self.device)
        monkeypatch.setenv("LANEWORK_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(calibration, "run_trials", lambda *given: self.runs.append(given))
        monkeypatch.setattr(calibration, "fit", lambda trials, prior: self.speeds)

    def in_a_new_process(self, **options):
        store._known.clear()
        found = prediction.calibrate_device(self.device, **options)
        np.testing.assert_array_equal(found.flat(), self.speeds.flat())
        return len(self.runs)

    def test_it_is_made_once_unless_asked_for(self):
        assert [self.in_a_new_process(afresh=again) for again in (False, False, True)] == [1, 1, 2]

    @pytest.mark.parametrize("content", [b"", b"[1, 2]", b"{}", b"null", b'["a"]', b"\xff", None])
    def test_a_damaged_one_is_made_again(self, content):
        self.in_a_new_process()
        if content is None:
            (path,) = cache.folder().iterdir()
            path.write_bytes(path.read_bytes()[:-9])
        else:
            cache.write(store._name(self.device), content)
        assert [self.in_a_new_process(), self.in_a_new_process()] == [2, 2]

    def test_another_version_has_its_own(self, monkeypatch):
        self.in_a_new_process()
        monkeypatch.setattr(store, "VERSION", store.VERSION + 1)
        monkeypatch.setattr(store, "_identity", store._identity.__wrapped__)
        assert self.in_a_new_process() == 2

    def test_a_cache_that_cannot_be_written_costs_one_calibration_a_process(self):
        cache.folder().write_text("a file in the folder's place")
        self.in_a_new_process()
        prediction.calibrate_device(self.device)
        assert (len(self.runs), self.in_a_new_process()) == (1, 2)

    def test_the_simulator_is_not_timed(self, monkeypatch):
        monkeypatch.setattr(simulator := lw.device("sim"), "simulated", True)
        assert prediction.calibrate_device(simulator) is store.built_in(simulator)
        assert not self.runs
