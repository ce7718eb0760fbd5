import gzip

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from lanework.sparse.files import read_graph, read_node_weights
from lanework.sparse.text import edge_lists, pieces

pytestmark = pytest.mark.filterwarnings("error")

NUMBERED = {(1, 20): 1, (20, 3): 1, (3, 1): 1}
WEIGHTED = {(1, 20): 0.5, (20, 3): 2, (3, 1): 100}
NAMED = {("NA", "Doe, J"): 1, ("Doe, J", "007"): 1, ("007", "NA"): 1}


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Read in each way that there is, and require one result."""

    def read(content, **options):
        path = tmp_path / "graph.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        graph = read_graph(path, **options)
        for module, name, value in ((edge_lists, "_LARGE_BYTES", 0), (pieces, "PIECE_BYTES", 7)):
            monkeypatch.setattr(module, name, value)
            other = read_graph(path, **options)
            np.testing.assert_array_equal(other.nodes, graph.nodes, strict=True)
            assert edges_of(other) == edges_of(graph)
        monkeypatch.undo()
        return graph

    return read


def edges_of(graph):
    nodes = graph.nodes.tolist()
    assert nodes == sorted(nodes)
    return {(nodes[i], nodes[j]): w for (i, j), w in graph.matrix.todok().items()}


FILES = {
    "spaces": ("1 20\n20 3\n3 1\n", NUMBERED),
    "SNAP": ("# Nodes: 3\n# FromNodeId\tToNodeId\n1\t20\r\n20\t3\r\n3\t1\r\n", NUMBERED),
    "commented header, reversed": ("# to from\n20 1\n3 20\n1 3\n", NUMBERED),
    "CR, no last newline": ("1,20\r20,3\r3,1", NUMBERED),
    "byte-order mark": ("\ufeff1;20\n20;3\n3;1\n", NUMBERED),
    "gzip": (gzip.compress(b"% sym\n1|20\n20|3\n3|1\n"), NUMBERED),
    "aligned": ("  1\t\t20\n 20   3\n  3\t1\n", NUMBERED),
    "arrows": ("1 -> 20\n20 -> 3\n3 -> 1\n", NUMBERED),
    "colons": ("1:20\n20:3\n3:1\n", NUMBERED),
    "comments and blanks": ("1 20 # first\n\n// more\n20 3\n#4 5\n \n3 1\n", NUMBERED),
    "any header": ("voter,candidate\n1,20\n20,3\n3,1\n", NUMBERED),
    "repeated header": ("from to\n1 20\n20 3\nfrom to\n3 1\n", NUMBERED),
    "quoted numbers": ('"1","20"\n"20","3"\n"3","1"\n', NUMBERED),
    "floats": ("1.0 2.000e+01\n20 3.0\n3.0 1\n", NUMBERED),
    "times are no weights": ("src,dst,timestamp\n1,20,5\n20,3,6\n3,1,7\n", NUMBERED),
    "weights": ("1 20 .5\n20 3 2\n3 1 1e2\n", WEIGHTED),
    "repeated edges add up": ("1, 20, .25\n20, 3, 2\n3, 1, 100\n1, 20, .25\n", WEIGHTED),
    "spreadsheet": (
        "From;To;Weight;;\r\n1;20;0.5;;\r\n;;;;\r\n20;3;2;;\r\n3;1;100;;\r\n",
        WEIGHTED,
    ),
    "data frame": (",u,v,weight\n0,1,20,0.5\n1,20,3,2\n2,3,1,100\n", WEIGHTED),
    "by name": ("Weight,Target,Source,Label\n.5,20,1,x\n2,3,20,\n100,1,3,y\n", WEIGHTED),
    "names": ('NA,"Doe, J"\n"Doe, J",007\n007,NA\n', NAMED),
    "names and header": ("Source\tTarget\nNA\tDoe, J\nDoe, J\t007\n007\tNA\n", NAMED),
    "quotes and spaces": ('NA "Doe, J"\n"Doe, J" 007\n007 NA\n', NAMED),
    "marks in names": ("C# a%20b\na%20b x//#y\n", {("C#", "a%20b"): 1, ("a%20b", "x//#y"): 1}),
    "accents": ("e\u0301 a\na \xe9\n", {("\xe9", "a"): 1, ("a", "\xe9"): 1}),
    "sparse ids": (f"-5 {10**17}\n{10**17} 0\n", {(-5, 10**17): 1, (10**17, 0): 1}),
    "huge ids": (f"1 {10**30}\n{10**30} 1\n", {("1", str(10**30)): 1, (str(10**30), "1"): 1}),
    "R": ('"V1" "V2"\n"1" 1 20\n"2" 20 3\n"3" 3 1\n', NUMBERED),
    "data frame without names": (",0,1\n0,1,20\n1,20,3\n2,3,1\n", NUMBERED),
    "NetworkX": ("1 20 {}\n20 3 {}\n3 1 {}\n", NUMBERED),
    "NetworkX with weights": (
        "1 20 {'a': 1, 'weight': 0.5}\n20 3 {'weight': 2, 'b': 'x'}\n"
        "3 1 {'weight': np.float64(100.0)}\n",
        WEIGHTED,
    ),
    "MovieLens": ("1::20::.5\n20::3::2\n3::1::100\n", WEIGHTED),
    "colon and space": ("1: 20\n20: 3\n3: 1\n", NUMBERED),
    "arrows between names": ("a b -> c\nc->a b\n", {("a b", "c"): 1, ("c", "a b"): 1}),
    "KONECT": ("% sym unweighted\n1 2\n", {(1, 2): 1, (2, 1): 1}),
    "one edge": ("a b\n", {("a", "b"): 1}),
}


@pytest.mark.parametrize("name", FILES)
def test_spellings(read, name):
    content, expected = FILES[name]
    assert edges_of(read(content)) == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no edges"),
        ("# nothing\nsource,target\n", "no edges"),
        ("1\n2\n", "line 1: '1' is not two nodes"),
        ("1 2\n3\n", "line 2: '3' should have 2 columns"),
        ("1 2\n2 3 0.5\n2 1\n", "line 2: .* should have 2 columns, not 3"),
        ("a,b,1\n,c,1\n", "line 2: a node is missing"),
        ("1 2 1\n\n2 3 -1\n", "line 3: the weight '-1' must be finite and not negative"),
        ("a b nan\nc d 1\n", "line 1: the weight 'nan'"),
        ("a b x\nb c 1\n", "line 1: 'x' is not a number; .*columns="),
        ("1;2;0,5\n", "line 1: '0,5' has a comma"),
        ("a b 0,5\nb c 1,5\n", "line 1: '0,5' has a comma"),
        ("1 2 1 1199145600\n", "4 columns, and any of several could be the weight"),
        ("% mine\n%%MatrixMarket matrix coordinate real general\n1 1 0\n", "banner must be"),
        ("3 3 2\n1 2 1\n2 3 1\n", "line 1 could give the numbers of nodes and edges"),
        ("1: 2 3\n2: 3 1\n", "adjacency list"),
        ("[[1,2],\n[2,3]]\n", "in brackets"),
        ("|a|b|\n|---|---|\n|1|2|\n", "Markdown"),
        ("target,weight\n1,2\n", "lacks a source or a target"),
        ('a,b\nb,"c\nd",a\nb,a\n', "line 2: .* stray quotation mark"),
        ("caf\xe9 b\ncaf\xe8 b\n".encode("latin-1"), "not UTF-8"),
        ("a b\n".encode("utf-16"), "UTF-16"),
        (gzip.compress(b"1 2\n" * 100, mtime=0)[:-5], "gzip data is cut short"),
    ],
)
def test_errors_name_the_cause(read, content, cause):
    with pytest.raises(ValueError, match=rf"graph\.txt: .*{cause}"):
        read(content)


@pytest.mark.parametrize(
    ("content", "doubt", "edges"),
    [
        ("Links in May\n\nfrom,to\na,b\nb,a\n", "line 1: 'Links in May' was skipped", 2),
        ("hero,comic\na,b\nb,a\n", "'hero comic' was taken as an edge", 3),
        ("from,to,flights\na,b,3\n", "'flights' was taken as weights", 1),
        ("1 2 1199145600\n2 1 1199145700\n", "look like times", 2),
        ("4 3\n0 1\n1 2\n2 3\n", "line 1 could give the numbers", 4),
        ("0,1\n5,6\n6,7\n7,5\n", "'0 1' was taken as an edge", 4),
        ("id,follower,followee\n1,a,b\n2,b,a\n", "'id' was taken to number the edges", 2),
        ("Unnamed: 0,u,v\n0,10,20\n1,20,10\n", "was taken to number the edges", 2),
        ("7 007\n007 7\n", "'007' and '7' are two nodes", 2),
        ("1 2\n3 4\n5 NA\n", "numbers except 'NA'", 3),
        ("a,#b\n#b,a\n", "'#b' looks like a comment", 1),
    ],
)
def test_guesses_are_warned_of(read, content, doubt, edges):
    with pytest.warns(UserWarning, match=doubt):
        assert read(content).edges == edges


def test_options_settle_doubts(read):
    assert edges_of(read("0,1\n1,20\n20,3\n3,1\n", header=True)) == NUMBERED
    assert read("from to\nto x\n", header=False).nodes.tolist() == ["from", "to", "x"]
    assert edges_of(read("1 20 x\n20 3\n3 1 -1 5\n", weighted=False)) == NUMBERED
    assert edges_of(read("20 1 9 .5\n3 20 9 2\n1 3 9 100\n", columns=[2, 1, 4])) == WEIGHTED
    assert edges_of(read("c b a\nx 20 1\ny 3 20\nz 1 3\n", columns=["A", "b"])) == NUMBERED
    assert edges_of(read("a,b~c d\n", separator="~")) == {("a,b", "c d"): 1}
    with pytest.raises(ValueError, match=r"no column 'c': .* the header has a, b"):
        read("a b\n1 2\n", columns=["a", "c"])


def test_an_undirected_edge_leads_both_ways_and_a_loop_counts_once(read):
    graph = read("a b 2\nb b 3\n", undirected=True)
    assert edges_of(graph) == {("a", "b"): 2, ("b", "a"): 2, ("b", "b"): 3}
    assert (graph.edges, graph.directed, graph.weighted) == (2, False, True)


def test_matrix_market_keeps_nodes_without_edges(read):
    text = "%%MatrixMarket matrix coordinate real symmetric\n3 3 2\n2 1 -4\n1 1 1\n"
    graph = read(text, undirected=True, weighted=False)
    assert (graph.nodes.tolist(), graph.edges, graph.directed) == ([1, 2, 3], 2, False)
    assert edges_of(graph) == {(1, 1): 1, (1, 2): 1, (2, 1): 1}
    with pytest.raises(ValueError, match=r"weight at \(2, 1\) is -4"):
        read(text)


def test_real_edge_lists(data):
    for name, nodes, edges in (("wiki-Vote", 7115, 103689), ("as20graph", 6474, 26467)):
        path = data / "sparse" / f"{name}.txt.gz"
        graph = read_graph(path)
        assert (len(graph.nodes), graph.edges) == (nodes, edges)
        np.testing.assert_array_equal(
            graph.nodes[np.array(graph.matrix.coords)].T, np.loadtxt(path)
        )


def test_weights_of_nodes(read, tmp_path):
    graph, path = read("New York,NA\nNA,a b 2\nc,NA\n"), tmp_path / "seeds.csv"
    path.write_text('node,weight\n"New York",0.5\n# none\n\na b 2\nNA\t3\n')
    assert read_node_weights(path, graph).tolist() == [3, 0.5, 1, 0]
    scipy.io.mmwrite(tmp_path / "seeds.mtx", np.arange(4.0)[:, None])
    assert read_node_weights(tmp_path / "seeds.mtx", graph).tolist() == [0, 1, 2, 3]
    for text, cause in (
        ("c\nd 1\n", "not a node"),
        ("c\nc\n", "twice"),
        ("NA\nc -1\n", "negative"),
    ):
        path.write_text(text)
        with pytest.raises(ValueError, match=f"line 2: .*{cause}"):
            read_node_weights(path, graph)


@pytest.mark.parametrize("separator", ["\t", ",", " "])
def test_odd_lines_among_many_names_are_read_alike_by_the_short_cut(read, separator):
    random = np.random.default_rng(ord(separator))
    odd = ["", "# a remark", "% a b 1", '"n1" n2 1', "n3 n4 2.5e0\r", "é\N{NO-BREAK SPACE} n5 1"]
    lines = [f"n{a} n{b} {a / 8}" for a, b in random.integers(0, 300, (400, 2))]
    for place, line in zip(random.integers(250, 400, len(odd)), odd, strict=True):
        lines.insert(place, line)
    graph = read("\n".join(lines).replace(" ", separator))
    assert graph.edges == 403
    assert "é" in graph.nodes
