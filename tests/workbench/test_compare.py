"""Tools side by side. Each runs in a real process of its own."""

import csv
import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import onnx
import psutil
import pytest
from support import command, model
from workbench_graphs import transposed_product

import eqsat
from eqsat import EqsatError, demo
from eqsat.workbench import side_by_side
from eqsat.workbench.tools import installed_peers

RELU = model("(float[n,3] x) => (float[n,3] y) { y = Relu(x) }")


def writing(content):
    """A tool that gives this model, or these bytes, whatever it is given."""
    data = content if isinstance(content, bytes) else content.SerializeToString()

    def tool(source, target):
        with open(target, "wb") as file:
            file.write(data)

    return tool


def by_tool(table):
    return {row["tool"]: row for row in table}


def test_both_strategies_beside_a_peer(monkeypatch):
    monkeypatch.setattr("eqsat.api.timing.SECONDS", 0)
    rows = by_tool(eqsat.compare({"p": transposed_product()}, ["greedy", "saturation", "onnxruntime"], latency=True))
    assert [rows[tool]["nodes"] for tool in ("input", "greedy", "saturation")] == [4, 4, 1]
    assert rows["saturation"]["cost"] < rows["input"]["cost"] and rows["saturation"]["bytes"] < rows["input"]["bytes"]
    assert (rows["input"]["latency"], rows["input"]["spread"]) == (1, 0)
    for row in (rows[tool] for tool in ("greedy", "saturation", "onnxruntime")):
        assert row["status"] == "verified" and row["error"] < 1e-5
        assert row["seconds"] > 0 and row["latency_ms"] > 0 and row["spread"] > 0


@pytest.mark.parametrize("peer", ["onnxsim", "onnxslim", "onnxscript"])
def test_a_peer_that_is_installed(peer):
    if peer not in installed_peers():
        pytest.skip(f"{peer} is not installed")
    row = by_tool(eqsat.compare(demo.default_mask(), peer))[peer]
    assert row["status"] == "verified" and row["nodes"] < 7


def test_a_tool_that_fails_is_a_row_that_says_so():
    def raising(source, target):
        raise ValueError("no such \x1b[31moperator")

    tools = {
        "raises": raising,
        "dies": lambda source, target: os.kill(os.getpid(), signal.SIGKILL),
        "idles": lambda source, target: None,
        "garbles": writing(b"\xff" * 20),
        "errs": writing(model("(float[n,3] x) => (float[n,3] y) { y = Abs(x) }")),
        "fixes a size": writing(model("(float[2,3] x) => (float[2,3] y) { y = Relu(x) }")),
        "renames": writing(model("(float[n,3] x) => (float[n,3] out) { out = Relu(x) }")),
        "copies": writing(RELU),
    }
    rows = by_tool(eqsat.compare(RELU, tools))
    assert [rows[tool]["status"] for tool in tools] == ["crashed"] * 3 + ["wrong"] * 4 + ["verified"]
    assert rows["raises"]["detail"] == r"ValueError: no such \x1b[31moperator"
    assert "signal" in rows["dies"]["detail"] and rows["idles"]["detail"] == "it wrote no model"
    assert rows["garbles"]["detail"].startswith("its file") and "'y' differs" in rows["errs"]["detail"]
    assert "does not run" in rows["fixes a size"]["detail"] and rows["renames"]["detail"] == "its outputs are out"


def test_a_tool_that_hangs_is_ended_with_what_it_started(tmp_path):
    def hanging(source, target):
        helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
        (tmp_path / "pid").write_text(str(helper.pid))
        time.sleep(300)

    row = by_tool(eqsat.compare(RELU, {"hangs": hanging}, timeout=3))["hangs"]
    assert (row["status"], row["detail"]) == ("timed out", "no answer in 3 s")
    with pytest.raises(psutil.NoSuchProcess):
        helper = psutil.Process(int((tmp_path / "pid").read_text()))
        for _ in range(500):
            if helper.status() == psutil.STATUS_ZOMBIE:
                raise psutil.NoSuchProcess(helper.pid)
            time.sleep(0.01)


def test_a_tool_cannot_change_the_input(tmp_path):
    def vandal(source, target):
        os.replace(source, target)

    onnx.save(RELU, path := tmp_path / "relu.onnx")
    assert eqsat.compare(path, {"moves": vandal, "again": vandal})["status"] == ["", "verified", "verified"]
    assert onnx.load(path) == RELU


def test_mistakes_are_errors_before_any_work(tmp_path, monkeypatch):
    for options, message in [
        ({"tools": ["onnxslime"]}, "no tool is named 'onnxslime'; the nearest: onnxslim"),
        ({"skip": "add-zer"}, "no rule or family is named 'add-zer'"),
        ({"exakt": True}, "no option is named 'exakt'"),
        ({"strategy": "greedy"}, "no option is named 'strategy'"),
        ({"dims": {"m": 2}}, "no dimension is named 'm'"),
        ({"threads": 0}, "threads must be at least 1"),
        ({"typical_sizes": {"m": 2}}, "no dimension is named 'm'"),
    ]:
        with pytest.raises(EqsatError, match=message):
            eqsat.compare(RELU, **options)
    with pytest.raises(EqsatError, match=r"absent\.onnx: cannot be read"):
        eqsat.compare([RELU, tmp_path / "absent.onnx"])
    monkeypatch.setattr(side_by_side, "installed_peers", list)
    with pytest.raises(EqsatError, match="onnxsim is not installed"):
        eqsat.compare(RELU, "onnxsim")


def test_the_command(tmp_path):
    onnx.save(demo.default_mask(), path := tmp_path / "=mask.onnx")
    np.savez(tmp_path / "=mask.npz", x=np.full((1, 1, 1, 128), np.nan, np.float32))
    files = ["--json", tmp_path / "t.json", "--csv", tmp_path / "t.csv"]
    text = command("compare", path, "--tools", "saturation", "--feeds", tmp_path, "--markdown", *files)
    assert "| =mask | saturation | 1 |" in text and "only NaN" in text
    saved = json.loads((tmp_path / "t.json").read_text())
    assert (saved["version"], [row["nodes"] for row in saved["rows"]]) == (1, [7, 1])
    assert [row["model"] for row in csv.DictReader((tmp_path / "t.csv").read_text().splitlines())] == ["'=mask"] * 2
    with pytest.raises(EqsatError, match="would overwrite the model"):
        command("compare", path, "--csv", path)


def test_a_peer_is_judged_fairly_on_external_data(tmp_path):
    proto = model("(float[1,64] x) => (float[1,64] y) { y = MatMul(x, w) }", w=np.ones((64, 64), np.float32))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    rows = by_tool(eqsat.compare(tmp_path / "m.onnx", ["onnxruntime"]))
    assert rows["onnxruntime"]["status"] == "verified"
    assert all(64 * 64 * 4 < row["bytes"] < 2 * 64 * 64 * 4 for row in rows.values())


def test_existing_files_are_judged_beside_eqsat_with_its_options(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model("(float[n,3] x) => (float[n,3] y) { r = Relu(x) y = Relu(r) }"), "m.onnx")
    onnx.save(RELU, "right.onnx")
    onnx.save(model("(float[n,3] x) => (float[n,3] y) { y = Abs(x) }"), "wrong.onnx")
    against = ("--against", "right.onnx", "--against", "wrong.onnx")
    command("compare", "m.onnx", *against, "--tools", "eqsat", "--protect", "r", "--dims", "n=2", "--csv", "t.csv")
    with open("t.csv") as file:
        rows = {row["tool"]: (row["nodes"], row["status"]) for row in csv.DictReader(file)}
    assert rows["right.onnx"] == ("1", "verified") and rows["wrong.onnx"] == ("1", "wrong")
    assert rows["eqsat"] == ("2", "verified")
    with pytest.raises(EqsatError, match="the result for one model"):
        command("compare", "m.onnx", "right.onnx", *against)
