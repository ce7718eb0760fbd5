import csv
import json
from pathlib import Path

import numpy as np
import pytest

import lanework as lw
from lanework import sparse

pytestmark = pytest.mark.large

LINKS = 'from,to\n=1+1,007\n007,"Doe, J"\n"Doe, J",007\nNA,007\n'
NODES = ["007", "=1+1", "Doe, J", "NA"]
A = np.array([[0.0, 0, 1, 0], [1, 0, 0, 0], [1, 0, 0, 0], [1, 0, 0, 0]])


@pytest.fixture
def rank(run, device):
    Path("links.csv").write_text(LINKS)
    return lambda *options: run("pagerank", "links.csv", "--device", device, *options)


def ranks_in(outcome):
    ranks = {row["node"]: row["rank"] for row in outcome.json()["top"]}
    return [ranks[node] for node in NODES]


def test_the_report(rank):
    outcome = rank("--top", 3)
    assert (outcome.status, outcome.stderr) == (0, "")
    assert "4 nodes, 4 edges, directed, unweighted" in outcome.stdout
    assert [line[17:] for line in outcome.stdout.splitlines()[-3:]] == ["007", "Doe, J", "=1+1"]


def test_options_reach_the_library(rank):
    Path("seeds.txt").write_text("NA 3\n007\n")
    for options, expected in (
        (["--alpha", 0.5, "--tol", 1e-3], sparse.pagerank(A, 0.5, tol=1e-3)),
        (["--undirected"], sparse.pagerank(A + A.T)),
        (["--columns", "to,1"], sparse.pagerank(A.T)),
        (["--seed", "NA", "--seed", "007"], sparse.pagerank(A, personalization=[1, 0, 0, 1])),
        (["--personalization", "seeds.txt"], sparse.pagerank(A, personalization=[1, 0, 0, 3])),
    ):
        assert ranks_in(rank("--json", *options)) == expected.tolist()


def test_outputs_hold_every_rank_and_no_formula(rank):
    expected = sparse.pagerank(A).tolist()
    for name in ("ranks.csv", "ranks.json", "ranks.npy"):
        assert rank("-o", name, "--top", 0).status == 0
    header, *rows = csv.reader(Path("ranks.csv").read_text().splitlines())
    assert header == ["node", "rank"]
    assert [node for node, _ in rows] == ["007", "Doe, J", "'=1+1", "NA"]
    assert [float(value) for _, value in rows] == sorted(expected, reverse=True)
    assert json.loads(Path("ranks.json").read_text()) == dict(zip(NODES, expected, strict=True))
    again = rank("--json", "--personalization", "ranks.csv")
    assert ranks_in(again) == sparse.pagerank(A, personalization=expected).tolist()
    assert np.load("ranks.npy").tolist() == expected


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--alpha", 1], "alpha must be"),
        (["--tol", 0], "tol must be"),
        (["--seed", "7"], "no node '7'"),
        (["--seed", "NA", "--personalization", "x"], "either"),
        (["--personalization", "absent.txt"], "absent.txt: No such file"),
        (["--separator", '"'], "separator cannot be"),
        (["--columns", "1,2,1"], "give --unweighted"),
        (["-o", "links.csv"], "would replace the graph"),
        (["-o", "ranks.xlsx"], "must end in"),
    ],
)
def test_bad_input(rank, options, cause):
    rank(*options).assert_failed(2, cause)
    assert [path.name for path in Path().iterdir()] == ["links.csv"]
    assert Path("links.csv").read_text() == LINKS


def test_a_failed_computation_writes_nothing(rank, monkeypatch):
    def fail(*arguments, **options):
        raise lw.ConvergenceError("too near 1")

    monkeypatch.setattr(sparse, "pagerank", fail)
    rank("-o", "ranks.csv").assert_failed(1, "too near 1")
    assert not Path("ranks.csv").exists()
