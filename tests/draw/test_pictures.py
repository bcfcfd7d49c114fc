"""Pictures and tables, with and without Graphviz. Whatever a name holds, it stays text."""

import csv
import json
import shutil
from functools import reduce
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from workbench_graphs import transposed_product

import eqsat
from eqsat import EqsatError, Table, demo, tensor
from eqsat.draw import dot
from eqsat.draw.diagram import MARKED, PLAIN, REMOVED
from eqsat.ops import LayerNorm, Relu, Sigmoid, Sin, Tanh

NAMES = ["a\"b'c", "<b>x</b>&lt;", "=1+1", "\\N}];x[", "$_{$"]
SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture(params=["graphviz", "plain"])
def layout(request, monkeypatch):
    if request.param == "plain":
        monkeypatch.setenv("PATH", "")
    elif not shutil.which("dot"):
        pytest.skip("Graphviz is not installed")
    else:  # a failure of Graphviz must not hide behind the other layout
        monkeypatch.setattr("eqsat.draw.layers.rendered", None)


def texts(picture):
    return ["".join(element.itertext()) for element in ElementTree.fromstring(picture.svg).iter(f"{SVG}text")]


def filled(picture, style):
    return sum(element.get("fill") == style.fill for element in ElementTree.fromstring(picture.svg).iter())


def width(picture):
    return int(ElementTree.fromstring(picture.svg).get("width").removesuffix("pt"))


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_changes_are_marked(layout):
    x = tensor("x", [2, 3])
    picture = eqsat.optimize(Relu((x + 1) + 2)).draw()
    assert (filled(picture, REMOVED), filled(picture, MARKED), texts(picture).count("Relu")) == (2, 1, 2)


def test_the_extracted_nodes_are_marked(layout):
    egraph = eqsat.lower(transposed_product()).saturate()
    assert filled(egraph.draw(limit=99), MARKED) == 0
    egraph.extract()
    assert filled(egraph.draw(limit=99), MARKED) == 3 and "a @ b" in texts(egraph.draw())


def test_a_large_graph_shows_a_neighbourhood(layout):
    result = eqsat.optimize(graph := eqsat.load(demo.tiny_bert()), rules=["algebra", "layout"], verify=False)
    value = next(node.outputs[0] for node in graph.nodes if node.op == "Softmax")
    for picture in (graph.draw(value), result.draw(value), result.egraph.draw(value)):
        assert any(text.startswith("Softmax") for text in texts(picture)) and width(picture) < 1500
    assert texts(graph.draw(value, limit=5))[0] == f"5 of {len(graph.nodes)} nodes, around {value}"
    with pytest.raises(EqsatError, match="no value is named 'nowhere'"):
        result.draw("nowhere")


@pytest.mark.parametrize("name", NAMES)
def test_names_stay_text_in_pictures(layout, name):
    result = eqsat.optimize({f"{name}2": Relu(tensor(name, [name]) * 1)}, verify=False)
    for picture in (result.graph.draw(), result.draw(), result.egraph.draw()):
        assert name in texts(picture)
        assert not any(element.tag == f"{SVG}b" for element in ElementTree.fromstring(picture.svg).iter())


@pytest.mark.parametrize("name", NAMES)
def test_names_stay_text_in_html_csv_and_plots(name):
    table = Table([{"model": name, name: 1.5}])
    explanation = eqsat.optimize({f"{name}2": Relu(tensor(name, [2]) * 1)}, verify=False).explain().in_full
    for page in (Page(table._repr_html_()), Page(explanation._repr_html_())):
        assert name in page.text and page.tags <= {"table", "tr", "th", "td", "p"}
    plain, odd = (Page(eqsat.optimize(Relu(tensor(each, [2]) * 1))._repr_html_()) for each in ("x", name))
    assert name in odd.text and odd.tags == plain.tags
    inert = "'" * name.startswith("=") + name
    assert list(csv.reader(table.to_csv().splitlines())) == [["model", inert], [inert, "1.5"]]
    pytest.importorskip("matplotlib")
    from matplotlib.figure import Figure

    axes = table.plot(name, x="model", ax=Figure().subplots())
    axes.figure.draw_without_rendering()
    assert axes.patches[0].get_width() == 1.5


def test_a_broken_graphviz_gives_the_plain_layout(monkeypatch):
    monkeypatch.setattr(dot.shutil, "which", lambda name: shutil.os.devnull)
    assert "MatMul" in texts(transposed_product().draw())


def test_saving_a_picture(tmp_path):
    picture = transposed_product().draw()
    picture.save(tmp_path / "a.svg")
    picture.save(tmp_path / "a.dot")
    assert (tmp_path / "a.svg").read_text() == picture._repr_svg_()
    assert (tmp_path / "a.dot").read_text().startswith("digraph")
    with pytest.raises(EqsatError, match=r"a\.gif: a picture is saved as \.svg, \.png"):
        picture.save(tmp_path / "a.gif")


def test_before_and_after_are_one_graph_and_one_image(layout, tmp_path):
    picture = eqsat.optimize(transposed_product()).draw()
    assert picture.dot.count("digraph") == 1 and picture.dot.count("subgraph") == 2
    for name, magic in (("a.png", b"\x89PNG"), ("a.pdf", b"%PDF")):
        if shutil.which("dot"):
            picture.save(tmp_path / name)
            assert (tmp_path / name).read_bytes().startswith(magic)
        else:
            with pytest.raises(EqsatError, match="need the program `dot`"):
                picture.save(tmp_path / name)


def test_a_large_graph_shows_its_largest_change():
    x, w = tensor("x", [4, 64]), np.eye(64, dtype="float32")[::-1]
    small = Tanh((x + 1) + 2)
    large = Sigmoid(LayerNorm(small, w[0] + 1, w[1]) @ (w * 2) @ (w + 1))
    graph = eqsat.graph_of(reduce(lambda term, _: Sin(term), range(70), large), opset=13)
    result = eqsat.optimize(graph, verify=False, rules=["algebra", "products", "composites"])
    before, after = (
        {(box.lines[0], box.style) for g in panel.groups for box in g.boxes} for panel in result.draw()._panels
    )
    assert {("MatMul", REMOVED), ("Sigmoid", PLAIN)} <= before and {("Gemm", MARKED), ("Sigmoid", PLAIN)} <= after
    assert not {"Sin", "Tanh"} & {op for op, _ in before | after}
    whole = [box for panel in result.draw(limit=999)._panels for group in panel.groups for box in group.boxes]
    assert {box.style for box in whole if box.lines[0] in ("ReduceMean", "Sqrt")} == {PLAIN}


def test_ratios_and_latex():
    runs = [("a_1", "greedy", 4.0), ("a_1", "ours", 3.0), ("[b]%", "greedy", 5000.0), ("[b]%", "ours", None)]
    table = Table([dict(zip(("model", "tool", "cost"), run)) for run in runs])
    ratios = table.relative("cost", {"tool": "greedy"})
    assert ratios["ratio"] == [1, 0.75, 1, None]
    assert ratios.pivot("ratio", "tool").to_latex().splitlines()[2:6] == [
        r"model & greedy & ours \\",
        r"\midrule",
        r"a\_1 & 1 & 0.75 \\",
        r"{[}b]\% & 1 &  \\",
    ]
    with pytest.raises(EqsatError, match="no row is the baseline"):
        table.relative("cost", {"tool": "none"})
    pytest.importorskip("matplotlib")
    from matplotlib.figure import Figure

    assert table.plot("cost", x="tool", by="model", ax=Figure().subplots()).get_xscale() == "log"
    assert ratios.plot(x="tool", by="model", ax=Figure().subplots()).get_xscale() == "linear"


def test_the_forms_of_a_table(tmp_path):
    table = Table([{"name": "a|<b>_c_d", "cost": 0.99512, "empty": None}, {"name": "e\x1b", "cost": float("inf")}])
    assert repr(table).splitlines() == ["name        cost", "a|<b>_c_d  0.995", "e\\x1b        inf"]
    assert table.to_markdown().splitlines()[:3] == ["| name | cost |", "| --- | ---: |", r"| a\|\<b\>\_c_d | 0.995 |"]
    assert table.select("cost", "name").rows[0] == {"cost": 0.99512, "name": "a|<b>_c_d"}
    table.save(tmp_path / "t.json")
    assert [row["cost"] for row in json.loads((tmp_path / "t.json").read_text())["rows"]] == [0.99512, None]
    with pytest.raises(EqsatError, match="no column is named 'cots'; the nearest: cost"):
        table["cots"]
    pytest.importorskip("pandas")
    assert table.to_pandas()["cost"][0] == 0.99512
