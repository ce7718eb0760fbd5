import doctest
import gzip
import tracemalloc
from decimal import Decimal

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from lanework.sparse import matrix_market
from lanework.sparse.gallery import poisson
from lanework.sparse.matrix_market import read_matrix_market
from lanework.sparse.text import pieces
from lanework.sparse.text.decimals import parse_plain

GENERAL = "%%MatrixMarket matrix coordinate real general\n"
CLEAN = GENERAL + "% a comment\n2 3 3\n1 1 150\n2 1 -2.5\n2 3 1.5\n"
CLEAN_MATRIX = [[150, 0, 0], [-2.5, 0, 1.5]]


@pytest.fixture(params=["small pieces", "one piece", "short cut"])
def read(request, tmp_path, monkeypatch):
    if request.param == "small pieces":
        monkeypatch.setattr(pieces, "PIECE_BYTES", 5)
    if request.param == "short cut":
        monkeypatch.setattr(matrix_market, "_LARGE", 0)

    def read(content):
        path = tmp_path / "A.mtx"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_matrix_market(path)

    return read


def dense(matrix):
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix


def banner(words):
    return f"%%MatrixMarket matrix {words}\n"


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.coo_array])
@pytest.mark.parametrize("dtype", [np.float64, np.int64, np.complex128])
@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric", "hermitian"])
def test_reads_what_scipy_writes(read, tmp_path, form, dtype, symmetry):
    random = np.random.default_rng(0)
    real, imaginary = 100 * random.normal(size=(2, 6, 6)) * (random.random((6, 6)) < 0.5)
    A = real + 1j * imaginary if dtype is np.complex128 else real.astype(dtype)
    A = {
        "general": A[:4],
        "symmetric": A + A.T,
        "skew-symmetric": A - A.T,
        "hermitian": A + A.conj().T,
    }[symmetry]
    scipy.io.mmwrite(tmp_path / "scipy.mtx", form(A), symmetry=symmetry)
    result = read((tmp_path / "scipy.mtx").read_bytes())
    assert type(result) is type(form(A))
    np.testing.assert_array_equal(dense(result), A, strict=True)


def test_agrees_with_scipy_on_real_files(data):
    paths = sorted((data / "sparse").glob("*.mtx*"))
    assert paths
    for path in paths:
        ours = scipy.sparse.csr_array(read_matrix_market(path))
        theirs = scipy.sparse.csr_array(scipy.io.mmread(path, spmatrix=False))
        assert (ours.shape, ours.dtype, ours.nnz) == (theirs.shape, theirs.dtype, theirs.nnz), path
        assert (ours != theirs).nnz == 0, path


SPELLINGS = {
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "byte-order mark": "\ufeff" + CLEAN,
    "spaces before the sizes": CLEAN.replace("2 3 3", "   2  3  3 "),
    "upper case": CLEAN.upper(),
    "tabs": CLEAN.replace(" ", "\t"),
    "plus signs": CLEAN.replace("2 3 1.5", "+2 +3 +1.5"),
    "Fortran exponents": CLEAN.replace("150", "1.5D+02").replace("-2.5", "-.25d1"),
    "blank lines": "\n" + CLEAN.replace("\n", "\n \n\n"),
    "comments among entries": CLEAN.replace("150\n", "150 % old\n% and more\n") + "% end",
    "Latin-1 comment": CLEAN.replace("comment", "caf\xe9").encode("latin-1"),
    "repeated entries": CLEAN.replace("2 3 3", "2 3 4").replace("150", "100\n1 1 50"),
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings(read, name):
    np.testing.assert_array_equal(read(SPELLINGS[name]).toarray(), CLEAN_MATRIX)


@pytest.mark.parametrize(
    ("words", "body", "expected"),
    [
        ("coordinate pattern symmetric", "2 2 2\n1 1\n2 1\n", [[1, 1], [1, 0]]),
        ("coordinate real symmetric", "2 2 2\n1 1 4\n1 2 3\n", [[4, 3], [3, 0]]),
        ("coordinate integer general", f"1 1 1\n1 1 {2**63 - 1}\n", [[2**63 - 1]]),
        ("coordinate complex general", "1 1 1\n1 1 2 inf\n", [[complex(2, np.inf)]]),
        ("coordinate real general", "2 1 0\n", [[0], [0]]),
        ("array real general", "0 0\n", np.zeros((0, 0))),
        ("array real skew-symmetric", "1 1\n", [[0]]),
    ],
)
def test_corners(read, words, body, expected):
    np.testing.assert_array_equal(dense(read(banner(words) + body)), expected)


def test_a_huge_shape_takes_no_memory(read):
    A = read(GENERAL + f"{10**12} {10**12} 1\n{10**12} 1 2\n")
    assert (A.shape, A.row[0]) == ((10**12, 10**12), 10**12 - 1)


ERRORS = [
    ("", "empty"),
    ("1 1 1\n", "line 1: expected a banner"),
    (CLEAN.encode("utf-16"), "UTF-16"),
    (banner("coordinate reel general"), "line 1: 'reel' should be real or"),
    (banner("array pattern general"), "cannot be array and pattern"),
    (GENERAL + "% only comments\n", "ends before"),
    (GENERAL + "2 2\n", "line 2: expected the sizes"),
    (GENERAL + "2 -2 1\n", "line 2: expected the sizes"),
    (GENERAL + f"{10**30} 2 1\n", "line 2: expected the sizes"),
    (GENERAL + f"9 9 {10**12}\n1 1 1\n", "claims 1,000,000,000,000 entries"),
    (
        gzip.compress(f"{GENERAL}9 9 {10**12}\n".encode(), mtime=0),
        "claims 1,000,000,000,000 entries",
    ),
    (banner("array real general") + "1000000 1000000\n1\n", "claims 1,000,000,000,000 entries"),
    (CLEAN.replace("1.5", "1,5"), "line 6: '1,5' has a comma"),
    (CLEAN.replace("-2.5", "-2.5x"), "line 5: '-2.5x' is not a number"),
    (CLEAN.replace("-2.5", "0x10"), "line 5: '0x10' is not a number"),
    (CLEAN.replace("-2.5", "1_0"), "line 5: '1_0' is not a number"),
    (CLEAN.replace("-2.5", "2\0" + "5"), "line 5: .* is not a number"),
    (CLEAN.replace("-2.5", "-2 5"), "line 5: expected 'row column value'"),
    (CLEAN.replace(" -2.5", ""), "line 5: expected 'row column value'"),
    (CLEAN.replace("2 1 -", "1.5 1 -"), "line 5: '1.5' is not an integer"),
    (CLEAN.replace("2 1 -", f"{2**64 + 1} 1 -"), "line 5: .* is not an integer"),
    (CLEAN.replace("2 1 -", f"{2**32 + 1} 1 -"), "line 5: .* outside"),
    (CLEAN.replace("2 1 -", "\n% note\n0 1 -"), "line 7: .* outside .* count from 1"),
    (CLEAN.replace("2 1 -", "2 4 -"), "line 5: .* outside the 2 x 3"),
    (CLEAN.replace("real", "integer"), "line 5: '-2.5' is not an integer"),
    (CLEAN.replace("real", "pattern"), "line 4: expected 'row column'"),
    (CLEAN.replace("2 3 3", "2 3 4"), "cut short: it ends at line 6, after 3 of the 4"),
    (CLEAN + "1 2 1\n", "line 7: .* beyond the 3 entries"),
    (CLEAN.replace("general", "symmetric"), "line 3: a symmetric matrix is square"),
    (banner("coordinate real symmetric") + "2 2 2\n2 1 5\n1 2 5\n", "line 4: .* both triangles"),
    (banner("array real symmetric") + "2 2\n1\n2\n2\n3\n", "line 6: .* beyond the 3 entries"),
    (banner("coordinate real skew-symmetric") + "2 2 1\n1 1 5\n", "line 3: .* diagonal"),
    (banner("array complex hermitian") + "2 2\n1 0\n2 1\n3 1\n", "line 5: .* diagonal"),
    (CLEAN + "1" * (1 << 21), "over a million characters"),
]


@pytest.mark.parametrize(("content", "cause"), ERRORS, ids=[cause for _, cause in ERRORS])
def test_errors_name_the_file_and_the_cause(read, content, cause):
    with pytest.raises(ValueError, match=rf"A\.mtx: .*{cause}"):
        read(content)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("spelling", [".13e", ".6f"])
def test_a_file_cut_anywhere_is_an_error(read, spelling):
    whole = GENERAL + "12 12 3\n" + "".join(f"{i} {i} {i / 7:{spelling}}\n" for i in (1, 5, 12))
    for length in range(len(whole) - 1):
        with pytest.raises(ValueError, match=r"A\.mtx"):
            read(whole[:length])
    assert (read(whole[:-1]) != read(whole)).nnz == 0


def test_no_final_newline_is_read_with_a_warning_if_it_could_be_a_cut(read):
    with pytest.warns(UserWarning, match="line 6 .* no newline"):
        np.testing.assert_array_equal(read(CLEAN[:-1]).toarray(), CLEAN_MATRIX)


def test_gzip_cut_anywhere_or_damaged_is_an_error(read):
    whole = gzip.compress(CLEAN.encode())
    for length in range(len(whole)):
        with pytest.raises(ValueError, match=r"A\.mtx"):
            read(whole[:length])
    with pytest.raises(ValueError, match="damaged"):
        read(whole[:-8] + bytes(4) + whole[-4:])


def test_reading_takes_little_more_memory_than_the_result(tmp_path):
    A = poisson(45)
    scipy.io.mmwrite(tmp_path / "A.mtx", A, symmetry="general")
    read_matrix_market(tmp_path / "A.mtx")  # Compiling takes memory too.
    tracemalloc.start()
    try:
        result = read_matrix_market(tmp_path / "A.mtx")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (result != A).nnz == 0
    assert peak < 16 * A.nnz + 6e6


def spelled_floats(count):
    random = np.random.default_rng(0)
    anywhere = random.integers(2**52, 2045 << 52, count).view(float) * random.choice([-1, 1], count)
    values = [*anywhere, *random.normal(size=count), *(random.integers(2**20, size=count) / 64)]
    return [f"{value:{style}}" for value in values for style in (".17g", ".16e", "+.3E", ".24e")]


def test_the_short_cut_rounds_correctly():
    words = [*spelled_floats(2000), "-0.0", "0e999", ".5", "5.", "1d2", "0." + "0" * 40 + "1"]
    table, lines = parse_plain("\r\n".join(words).encode() + b"\n\n", 0, 1)
    expected = np.array([float(word.replace("d", "e")) for word in words])
    np.testing.assert_array_equal(table[:, 0], expected.view(np.int64), strict=True)
    assert lines == len(words) + 1


def test_the_short_cut_is_right_or_declines():
    ties = [str(Decimal(2**53 + 2 * k + 1) * Decimal(2) ** -k) for k in range(12)]
    near = [f"{2**53 + 1}.{'0' * k}1" for k in range(30)] + ["9007199254740992.9999999999999999999"]
    ends = ["1.7976931348623157e308", "1.8e308", "2.2250738585072011e-308", "5e-324", "1e-400"]
    letters = np.random.default_rng(0).choice(list("0019.+-eE, x"), (3000, 5))
    for word in [*ties, *near, *ends, *map("".join, letters)]:
        if parsed := parse_plain(f"7 {word}\n".encode(), 1, 1):
            assert parsed[0].tolist() == [[7, np.float64(word).view(np.int64)]], word


def test_examples_run():
    assert doctest.testmod(matrix_market).failed == 0
