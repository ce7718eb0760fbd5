import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse
import scipy.sparse.linalg

import lanework as lw
from lanework.sparse.gallery import elasticity, poisson
from tests.sparse.hard_systems import hard_system

BANNER = "%%MatrixMarket matrix coordinate real general\n"


@pytest.fixture
def solve(run, device):
    return lambda *arguments: run("solve", "--device", device, *arguments)


@pytest.fixture
def A(tmp_path):
    A = poisson(5, variable=True)
    scipy.io.mmwrite(tmp_path / "A.mtx", A)
    return A


def files():
    return sorted(path.name for path in Path().iterdir())


def test_the_example_says_what_it_solves(solve):
    outcome = solve("--example", "poisson", "--size", 8)
    assert (outcome.status, outcome.stderr) == (0, "")
    for text in ("512 rows", "A @ ones", "against ones", "iterations", "residual"):
        assert text in outcome.stdout


def test_json_reports_the_true_residual(solve, A, device):
    report = solve("A.mtx", "--json", "--rtol", "1e-5", "-o", "x.npy").json()
    x, b = np.load("x.npy"), A @ np.ones(125)
    assert report["residual"] == pytest.approx(np.linalg.norm(b - A @ x) / np.linalg.norm(b))
    assert 1e-8 < report["residual"] <= 1e-5
    assert report["error"] == np.abs(x - 1).max()
    assert report["device"] == lw.device(device).name
    assert report["iterations"] > 0
    assert report["seconds"] > 0
    assert report["converged"] is True


@pytest.mark.parametrize("preconditioner", ["auto", "jacobi", "none"])
def test_files_in_and_out_agree_with_a_direct_solver(solve, A, preconditioner):
    b = np.random.default_rng(0).normal(size=125)
    scipy.sparse.save_npz("A.npz", A)
    np.savetxt("b.csv", b, header="load", comments="", newline="\r\n")
    outcome = solve("A.npz", "--rhs", "b.csv", "-o", "x.txt", "--preconditioner", preconditioner)
    assert outcome.status == 0, outcome.stderr
    assert "ones" not in outcome.stdout
    np.testing.assert_allclose(np.loadtxt("x.txt"), scipy.sparse.linalg.spsolve(A, b), atol=1e-6)


@pytest.mark.parametrize(
    "name", ["1138_bus.mtx", "ani4.mtx.gz", "bcsstk14.mtx.gz", "bcsstk16.mtx.gz", "bcsstk18.mtx.gz"]
)
@pytest.mark.large
def test_real_positive_definite_matrices(solve, data, name):
    outcome = solve(data / "sparse" / name, "-o", "x.npy")
    assert outcome.status == 0, outcome.stderr
    A = scipy.io.mmread(data / "sparse" / name, spmatrix=False).tocsr()
    b = A @ np.ones(A.shape[0])
    assert np.linalg.norm(b - A @ np.load("x.npy")) <= 1.01e-8 * np.linalg.norm(b)


def test_one_triangle_is_mirrored_or_warned_of(solve, A):
    scipy.io.mmwrite("half.mtx", scipy.sparse.tril(A))
    np.save("b.npy", A @ np.arange(125.0))
    outcome = solve("half.mtx", "--symmetric", "--rhs", "b.npy", "-o", "x.npy")
    assert (outcome.status, outcome.stderr) == (0, "")
    np.testing.assert_allclose(np.load("x.npy"), np.arange(125.0), atol=1e-4)
    assert "give --symmetric" in solve("half.mtx").stderr


def test_several_complex_right_hand_sides(solve, A):
    X = np.arange(250).reshape(125, 2) * (1 + 2j)
    np.save("b.npy", A @ X)
    assert solve("A.mtx", "--rhs", "b.npy", "-o", "x.npy", "--json").json()["columns"] == 2
    np.testing.assert_allclose(np.load("x.npy"), X, atol=1e-4)


@pytest.mark.large
def test_coordinates_help_with_elasticity(solve):
    A, nodes = elasticity((4, 4, 40))
    scipy.sparse.save_npz("K.npz", A)
    np.savetxt("nodes.csv", nodes, delimiter=",", header="x,y,z", comments="")
    report = solve("K.npz", "--coordinates", "nodes.csv", "--block-size", 3, "--json").json()
    without = solve("K.npz", "--preconditioner", "amg", "--block-size", 3, "--json").json()
    assert (report["preconditioner"], report["converged"]) == ("amg", True)
    assert report["iterations"] < without["iterations"]
    solve("K.npz", "--coordinates", "nodes.csv", "--block-size", 2).assert_failed(2, "do not fit")


@pytest.mark.large
def test_the_report_says_what_was_given_up(solve):
    scipy.sparse.save_npz("A.npz", hard_system("strong_convection", 20))
    assert solve("A.npz", "--json").json()["attempts"][0]["preconditioner"] == "jacobi"
    assert "bicgstab with jacobi" in solve("A.npz").stdout


@pytest.mark.usefixtures("A")
def test_plot(solve):
    assert solve("A.mtx", "--plot", "plot.png").status == 0
    assert Path("plot.png").read_bytes().startswith(b"\x89PNG")
    assert files() == ["A.mtx", "plot.png"]


@pytest.mark.usefixtures("A")
def test_a_zero_right_hand_side(solve):
    np.save("b.npy", np.zeros(125))
    report = solve("A.mtx", "--rhs", "b.npy", "--json", "--plot", "plot.svg").json()
    assert (report["iterations"], report["residual"]) == (0, 0)


def test_a_compressed_right_hand_side(solve, A):
    np.savetxt("b.txt.gz", A @ np.arange(125.0))
    assert solve("A.mtx", "--rhs", "b.txt.gz", "-o", "x.npy").status == 0
    np.testing.assert_allclose(np.load("x.npy"), np.arange(125.0), atol=1e-4)


def test_nan_is_blamed_on_the_file_that_holds_it(solve, A):
    np.save("b.npy", np.where(np.arange(125) == 6, np.nan, 1))
    solve("A.mtx", "--rhs", "b.npy").assert_failed(2, "b.npy: value 7 is nan")
    A.data[3] = np.inf
    scipy.sparse.save_npz("A.npz", A)
    solve("A.npz").assert_failed(2, "A holds NaN or infinity")


def test_the_solution_may_replace_the_right_hand_side(solve, A):
    np.save("b.npy", A @ np.arange(125.0))
    assert solve("A.mtx", "--rhs", "b.npy", "-o", "b.npy").status == 0
    np.testing.assert_allclose(np.load("b.npy"), np.arange(125.0), atol=1e-4)


@pytest.mark.usefixtures("A")
def test_no_convergence_exits_1_with_a_plot_and_no_solution(solve):
    outcome = solve("A.mtx", "--maxiter", 2, "-o", "x.npy", "--plot", "plot.png", "--json")
    report = outcome.json()
    outcome.assert_failed(1, report["failure"].splitlines()[0])
    assert (report["converged"], report["output"]) == (False, None)
    assert files() == ["A.mtx", "plot.png"]


@pytest.mark.usefixtures("A")
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "either a matrix file or --example"),
        ("A.mtx --example poisson", "either a matrix file or --example"),
        ("A.mtx --size 4", "--size goes with --example"),
        ("--example heat", "poisson"),
        ("--example poisson --size 0", "--size"),
        ("--example poisson --size 100000", "GiB"),
        ("A.mtx --rtol 0", "--rtol"),
        ("A.mtx --rtol nan", "--rtol"),
        ("A.mtx --maxiter -1", "--maxiter"),
        ("A.mtx --device abacus", "abacus"),
        ("missing.mtx", "missing.mtx"),
        (".", "directory"),
        ("A.mtx --rhs missing.npy", "missing.npy"),
        ("A.mtx --method lu", "--method"),
        ("A.mtx --block-size 2", "125 unknowns cannot be nodes"),
        ("A.mtx --coordinates A.mtx", "2 or 3 coordinates"),
        ("--example poisson --symmetric", "goes with a matrix file"),
        ("A.mtx -o A.mtx", "would replace the matrix"),
        # The matrix is missing too, so these show that outputs are checked first.
        ("missing.mtx -o nowhere/x.npy", "folder does not exist"),
        ("missing.mtx --plot plot.doc", "must end in"),
    ],
)
def test_bad_arguments(solve, arguments, cause):
    outcome = solve(*arguments.split(), "--json")
    outcome.assert_failed(2, cause)
    assert outcome.stdout == ""
    assert files() == ["A.mtx"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (BANNER + "2 2 2\n1 1 1\n", "cut short"),
        (BANNER + "1 1 1\n1 1 1,5\n", "line 3"),
        (BANNER + "0 0 0\n", "no rows"),
        (BANNER + f"1 {10**12} 1\n1 1 1\n", "square"),
        (BANNER + f"{10**12} {10**12} 1\n1 1 1\n", "singular"),
        (BANNER + f"2 2 {10**12}\n1 1 1\n", "claims"),
        (BANNER + "1 1 1\n1 1 nan\n", "NaN"),
    ],
)
def test_bad_matrices(solve, text, cause):
    Path("A.mtx").write_text(text)
    solve("A.mtx", "-o", "x.npy").assert_failed(2, cause)
    assert files() == ["A.mtx"]


@pytest.mark.usefixtures("A")
def test_a_right_hand_side_of_another_length(solve):
    np.save("b.npy", np.ones(7))
    solve("A.mtx", "--rhs", "b.npy").assert_failed(2, "expected 125 rows, found 7")


@pytest.mark.usefixtures("A")
def test_the_option_overrides_the_environments_device(run, monkeypatch):
    monkeypatch.setenv("LANEWORK_DEVICE", "abacus")
    run("solve", "A.mtx").assert_failed(2, "abacus")
    assert run("solve", "A.mtx", "--device", "cpu", "--json").json()["device"] == "cpu"


@pytest.mark.usefixtures("A")
def test_ctrl_c_while_writing_leaves_nothing(solve, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("lanework.cli.solve.plot_convergence", interrupt)
    outcome = solve("A.mtx", "-o", "x.npy", "--plot", "plot.png")
    assert (outcome.status, outcome.stderr) == (130, "lanework: interrupted\n")
    assert files() == ["A.mtx"]


@pytest.mark.large
def test_the_same_bits_at_any_thread_count_and_on_any_device(tmp_path, device):
    solutions = set()
    for name, threads in {("cpu", "1"), ("cpu", "2"), (device, "2")}:
        command = [
            sys.executable,
            "-m",
            "lanework",
            "solve",
            "--example",
            "poisson",
            "--size",
            "40",
        ]
        subprocess.run(
            [*command, "--device", name, "-o", tmp_path / "x.npy"],
            env=os.environ | {"LANEWORK_THREADS": threads},
            check=True,
        )
        solutions.add((tmp_path / "x.npy").read_bytes())
    assert len(solutions) == 1
