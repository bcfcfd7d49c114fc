"""Extraction from egraph-serialize files, good and bad."""

import json

import pytest

from eqsat.extract import EXTRACTORS
from eqsat.extract.serialized import extract_file
from eqsat.support.errors import EqsatError


def egraph(roots=("top",), **changes):
    nodes = {
        "pair": {"op": "f", "eclass": "top", "children": ["leaf", "loop"], "cost": 0},
        "whole": {"op": "g", "eclass": "top", "children": [], "cost": 1.5},
        "leaf": {"op": "x", "eclass": "shared"},
        "loop": {"op": "id", "eclass": "shared", "children": ["pair"], "cost": 0},
    }
    return json.dumps({"nodes": nodes | changes, "root_eclasses": roots})


@pytest.mark.parametrize("extractor", EXTRACTORS)
def test_the_answer_uses_the_files_ids(tmp_path, extractor):
    path = tmp_path / "egraph.json"
    path.write_text(egraph())
    answer = extract_file(path, 60, extractor)
    assert answer.pop("lower_bound") <= 1
    assert answer == {"choices": {"top": "pair", "shared": "leaf"}, "cost": 1}


@pytest.mark.parametrize("extractor", EXTRACTORS)
def test_a_subsumed_node_is_not_chosen(tmp_path, extractor):
    path = tmp_path / "egraph.json"
    path.write_text(egraph(leaf={"op": "x", "eclass": "shared", "subsumed": True}))
    assert extract_file(path, 60, extractor)["choices"] == {"top": "whole"}


BAD_FILES = {
    "not JSON": ["{", "[" * 100_000, "\0\0\0"],
    "not an e-graph": ["[]", '{"nodes": []}'],
    "root_eclasses": [egraph(roots=[]), egraph(roots="top"), '{"nodes": {}}'],
    "root class 'lost' has no node": [egraph(roots=["lost"])],
    "root class 'ring' has no acyclic": [egraph(roots=["ring"], bad={"eclass": "ring", "children": ["bad"]})],
    "node 'bad' has the child 'lost'": [egraph(bad={"eclass": "top", "children": ["lost"]})],
    "node 'bad' has the cost": [
        egraph(bad={"eclass": "top", "cost": cost})
        for cost in (-1, float("nan"), float("inf"), 10**400, "1", None, True)
    ],
    "node 'bad'": [
        egraph(bad=3),
        egraph(bad={}),
        egraph(bad={"eclass": "top", "children": "leaf"}),
        egraph(bad={"eclass": "top", "children": [[]]}),
        egraph(bad={"eclass": "top", "cost": 1.5e308}, worse={"eclass": "top", "cost": 1e308}),
    ],
    r"node 'two\\nlines'": [egraph(**{"two\nlines": {}})],
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_bad_input_gets_one_line_that_names_the_cause(tmp_path, message):
    path = tmp_path / "egraph.json"
    for text in BAD_FILES[message]:
        path.write_text(text)
        with pytest.raises(EqsatError, match=message) as caught:
            extract_file(path, 60)
        assert str(caught.value).startswith(f"{path}: ") and "\n" not in str(caught.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(EqsatError, match=r"lost\.json"):
        extract_file(tmp_path / "lost.json", 60)
