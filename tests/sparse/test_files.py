import gzip

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from lanework.sparse.files import (
    VECTOR_SUFFIXES,
    read_matrix,
    read_table,
    read_vector,
    write_vector,
)

MATRIX = np.array([[4.0, 0, 1], [0, 3, 0], [2, 0, 5]])
VECTOR = np.array([1.5, -2.0, 300.0])


@pytest.fixture
def save(tmp_path):
    def save(content, name="b.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "dia"])
def test_matrix_from_npz(tmp_path, form, kind):
    scipy.sparse.save_npz(tmp_path / "A.npz", getattr(scipy.sparse, f"{form}_{kind}")(MATRIX))
    A = read_matrix(tmp_path / "A.npz")
    assert isinstance(A, scipy.sparse.sparray)
    np.testing.assert_array_equal(A.toarray(), MATRIX)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.coo_array])
def test_matrix_from_matrix_market_under_any_name(tmp_path, save, form):
    scipy.io.mmwrite(tmp_path / "A.mtx", form(MATRIX))
    text = (tmp_path / "A.mtx").read_bytes()
    for content in (text, gzip.compress(text)):
        for name in ("A.mtx.gz", "A.txt"):
            np.testing.assert_array_equal(read_matrix(save(content, name)).toarray(), MATRIX)


@pytest.mark.parametrize(
    "change",
    [
        {"indices": [0, 2]},
        {"indices": [0, -1]},
        {"indptr": [0, 9, 2]},
        {"indptr": [0, 9, 0]},
        {"shape": [10**12, 10**12]},
        {"format": "other"},
        {"data": ["a", "b"]},
        {"data": np.array([1.0, None])},
    ],
    ids=str,
)
def test_inconsistent_or_pickled_npz_is_refused(tmp_path, change):
    parts = {"format": "csr", "shape": [2, 2], "data": [1.0, 2.0]}
    parts |= {"indices": [0, 1], "indptr": [0, 1, 2]}
    np.savez(tmp_path / "A.npz", **parts)
    assert read_matrix(tmp_path / "A.npz").nnz == 2
    np.savez(tmp_path / "A.npz", **(parts | change))
    with pytest.raises(ValueError, match=r"A\.npz: "):
        read_matrix(tmp_path / "A.npz")


@pytest.mark.parametrize(("write", "name"), [(np.savez, "A.npz"), (np.save, "A.npy")])
def test_a_dense_numpy_file_is_not_a_sparse_matrix(tmp_path, write, name):
    write(tmp_path / name, MATRIX)
    with pytest.raises(ValueError, match="save_npz"):
        read_matrix(tmp_path / name)


def test_binary_files_cut_anywhere_are_errors(tmp_path, save):
    scipy.sparse.save_npz(tmp_path / "A.npz", scipy.sparse.csr_array(MATRIX))
    np.save(tmp_path / "b.npy", VECTOR)
    for name, read in (("A.npz", read_matrix), ("b.npy", read_vector)):
        whole = (tmp_path / name).read_bytes()
        for length in range(len(whole)):
            with pytest.raises(ValueError, match="cut: "):
                read(save(whole[:length], "cut"))


TEXTS = {
    "column": "1.5\n-2\n300\n",
    "no final newline": "1.5\n-2\n300",
    "Windows": "\ufeff1.5\r\n-2\r\n300\r\n",
    "CR": "1.5\r-2\r300\r",
    "blank rows": "\n1.5\n \n-2\n;;\n300\n,\n",
    "header": "b\n1.5\n-2\n300\n",
    "title and header": 'Load case 3, wind;;\n\n"Force (kN)"\n1.5\n-2\n300\n',
    "quoted blank row": 'Report\n""\nb\n1.5\n-2\n300\n',
    "Latin-1 header": "Temp\xe9rature\n1.5\n-2\n300\n".encode("latin-1"),
    "comments": "# 3 values\n1.5 # first\n% more\n-2\n300\n",
    "quotes": '"1.5"\n"-2"\n"300"\n',
    "padded cells": "1.5;;\n-2;;\n300;;\n",
    "other spellings": "+1.5\n\N{MINUS SIGN}2.\n3D+02\n",
    "commas": "1.5,-2,300\n",
    "commas and spaces": "a, b, c\n1.5, -2, 300,\n",
    "quoted row": '"1.5","-2","300"\n',
    "semicolons": "1.5;-2;300\n",
    "tabs": "1.5\t-2\t300\n",
    "spaces": "  1.5   -2  300\n",
    "Matrix Market array": "\ufeff%%MatrixMarket matrix array real general\n3 1\n1.5\n-2\n300\n",
    "Matrix Market row": (
        "%%MatrixMarket matrix coordinate real general\n1 3 3\n1 3 300\n1 1 1.5\n1 2 -2\n"
    ),
    "gzip": gzip.compress(b"%%MatrixMarket matrix array real general\n3 1\n1.5\n-2\n300\n"),
}


@pytest.mark.parametrize("name", TEXTS)
def test_vector_from_text(save, name):
    np.testing.assert_array_equal(read_vector(save(TEXTS[name])), VECTOR, strict=True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no line holds numbers"),
        ("b,1,2,3\n", "no line holds numbers"),
        ("1,5\n-2,25\n", "line 1: '1,5' .*decimal comma"),
        ("1,5\n", "line 1: '1,5' .*decimal comma"),
        ("1\n2,5e-3\n", "line 2: .*decimal comma"),
        ('"1,5"\n"2,5"\n', "line 1: '1,5' has a comma"),
        ("1,5;2,5;3\n", "line 1: '1,5' has a comma"),
        ("1,5 2,5\n", "line 1: '1,5' has a comma"),
        ("1,5, 2,5\n", "line 1: '1,5' has a comma"),
        ("1,234.5\n2\n", "line 1: .* 2 columns"),
        ("1 234.5\n2\n", "line 1: .* 2 columns"),
        (",b\n0,1.5\n1,2.5\n", "line 2: .* 2 columns"),
        ('1.5,"1,234.5",7\n', "line 1: '1,234.5' has a comma"),
        ('b\n""\n1\n', "line 2: a value is missing"),
        ("1,,3\n", "line 1: a value is missing"),
        ("NA\n1\n", "line 1: a value is missing"),
        ("1\n#N/A\n2\n", "line 2: a value is missing"),
        ("1\n#DIV/0!\n2\n", "line 2: a value is missing"),
        ('1\n""\n2\n', "line 2: a value is missing"),
        ("1.5kN\n2\n", "line 1: '1.5kN' is not a number"),
        ("1\n2\nTotal 3\n", "line 3: 'Total' is not a number"),
        ("1\n2\n".encode("utf-16"), "UTF-16"),
    ],
)
def test_doubtful_text_names_its_cause(save, content, cause):
    with pytest.raises(ValueError, match=rf"b\.csv: .*{cause}"):
        read_vector(save(content))


def test_a_leading_nan_is_a_value_and_not_a_header(save):
    np.testing.assert_array_equal(read_vector(save("nan\n1\n")), [np.nan, 1])


def test_a_title_that_could_be_a_value_is_skipped_with_a_warning(save):
    with pytest.warns(UserWarning, match="'about 1.5' was skipped"):
        np.testing.assert_array_equal(read_vector(save("about 1.5\n2\n")), [2])


def test_a_known_length_settles_doubts(save):
    np.testing.assert_array_equal(read_vector(save("1,5\n"), length=2), [1, 5])
    with pytest.raises(ValueError, match=r"expected 2 values, found 3 .*header"):
        read_vector(save("0\n1.5\n2.5\n"), length=2)
    huge = f"%%MatrixMarket matrix coordinate real general\n{10**12} 1 1\n1 1 1\n"
    with pytest.raises(ValueError, match="found 1,000,000,000,000"):
        read_vector(save(huge), length=2)


@pytest.mark.parametrize("shape", [(3,), (3, 1), (1, 3)])
@pytest.mark.parametrize("dtype", ["f8", ">f4", "i2", "c8"])
def test_vector_from_npy(tmp_path, shape, dtype):
    np.save(tmp_path / "b.npy", np.arange(3).astype(dtype).reshape(shape))
    b = read_vector(tmp_path / "b.npy")
    expected = np.arange(3, dtype=complex if dtype == "c8" else float)
    np.testing.assert_array_equal(b, expected, strict=True)
    assert type(b) is np.ndarray
    assert b.flags.writeable


@pytest.mark.parametrize(
    ("stored", "cause"),
    [(MATRIX, "one column or one row"), (["1", "2"], "expected numbers"), ([1, None], "objects")],
)
def test_npy_that_is_not_a_vector(tmp_path, stored, cause):
    np.save(tmp_path / "b.npy", stored)
    with pytest.raises(ValueError, match=cause):
        read_vector(tmp_path / "b.npy")


@pytest.mark.parametrize("suffix", VECTOR_SUFFIXES)
def test_written_vectors_and_tables_come_back_exactly(tmp_path, suffix):
    path = tmp_path / f"x{suffix}"
    real = np.random.default_rng(0).normal(size=60) * np.logspace(-300, 300, 60)
    for x in (real, real - 1j * real[::-1], np.arange(60.0), np.arange(60) + 0j):
        for vector in (x, x[:1]):
            write_vector(path, vector)
            np.testing.assert_array_equal(read_vector(path), vector, strict=True)
        for table in (x.reshape(30, 2), x.reshape(3, 20).T, x[:, None], x[None, :2]):
            write_vector(path, table)
            np.testing.assert_array_equal(read_table(path), table, strict=True)


TABLES = {
    "commas": "1.5,0\n-2,1\n300,2\n",
    "spaces": " 1.5  0\n-2 1\n\n300 2",
    "spreadsheet": "\ufeffMesh;;\r\n;;\r\nx;y;\r\n1.5;0;\r\n-2;1;\r\n300;2;\r\n",
    "comments and quotes": '# x y\n"1.5","0"\n% more\n-2,1 # note\n3D2,2\n',
    "data frame": ",i,j\n0,1.5,0\n1,-2,1\n2,300,2\n",
    "numbered nodes": "Node\tx\ty\n1\t1.5\t0\n2\t-2\t1\n3\t300\t2\n",
    "gzip": gzip.compress(b"x y\n1.5 0\n-2 1\n300 2\n"),
    "Matrix Market": "%%MatrixMarket matrix array real general\n3 2\n1.5\n-2\n300\n0\n1\n2\n",
}


@pytest.mark.parametrize("name", TABLES)
def test_table_from_text(save, name):
    expected = np.column_stack([VECTOR, range(3)])
    np.testing.assert_array_equal(read_table(save(TABLES[name]), 3), expected, strict=True)


def test_every_vector_is_a_table_of_one_column(save):
    for text in TEXTS.values():
        np.testing.assert_array_equal(read_table(save(text), 3), VECTOR[:, None], strict=True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("1 2\n3\n", "line 2: '3' has 1 columns, and line 1 has 2"),
        ("load\n1,5\n-2,25\n", "line 2: '1,5' has 2 columns or a decimal comma"),
        ("1,234.5\n2,000.0\n", "line 1: .* 2 columns or a decimal comma"),
        ("1,5;2\n3;4\n", "line 1: '1,5' has a comma"),
        ("1,2,3\n4,,6\n", "line 2: a value is missing"),
        ("id,x\n2,0.5\n1,0.5\n", "do not count up by one"),
        ("0 1\n1 2\n3 4\n", "expected 2 rows, found 3 .*header"),
        ("1 2\n3 4\n5 6\n7 8\n", "found 4 .*transposed"),
    ],
)
def test_a_doubtful_table_names_its_cause(save, content, cause):
    with pytest.raises(ValueError, match=rf"b\.csv: .*{cause}"):
        read_table(save(content), 2)


def test_a_header_settles_two_columns_of_whole_numbers(save):
    np.testing.assert_array_equal(read_table(save("x,y\n1,5\n2,25\n")), [[1, 5], [2, 25]])


def test_complex_text(save):
    values = read_vector(save("1\n(2-1j)\n3.5+2i\n4\n"))
    np.testing.assert_array_equal(values, [1, 2 - 1j, 3.5 + 2j, 4])


def test_one_triangle_is_mirrored(tmp_path):
    whole, path = MATRIX + MATRIX.T, tmp_path / "A.mtx"
    for triangle in (scipy.sparse.coo_array(np.triu(whole)), np.tril(whole)):
        scipy.io.mmwrite(path, triangle, symmetry="general")
        np.testing.assert_array_equal(read_matrix(path, symmetric=True).toarray(), whole)
    scipy.io.mmwrite(path, scipy.sparse.coo_array(whole), symmetry="symmetric")
    np.testing.assert_array_equal(read_matrix(path, symmetric=True).toarray(), whole)
    scipy.sparse.save_npz(tmp_path / "A.npz", scipy.sparse.csr_array(np.triu(whole)))
    np.testing.assert_array_equal(read_matrix(tmp_path / "A.npz", symmetric=True).toarray(), whole)


@pytest.mark.parametrize(
    ("stored", "symmetry", "cause"),
    [
        (MATRIX, "general", r"both triangles .* \(3, 1\) and \(1, 3\)"),
        (MATRIX[:2], "general", "square"),
        (MATRIX - MATRIX.T, "skew-symmetric", "skew-symmetric"),
    ],
)
def test_what_is_not_one_triangle_is_not_mirrored(tmp_path, stored, symmetry, cause):
    scipy.io.mmwrite(tmp_path / "A.mtx", scipy.sparse.coo_array(stored), symmetry=symmetry)
    with pytest.raises(ValueError, match=cause):
        read_matrix(tmp_path / "A.mtx", symmetric=True)


def test_an_unknown_format_is_not_written(tmp_path):
    with pytest.raises(ValueError, match="must end in"):
        write_vector(tmp_path / "x.xlsx", VECTOR)
    assert not list(tmp_path.iterdir())
