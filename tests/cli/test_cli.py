"""`eqsat optimize` as a user runs it."""

import json
import os
import resource
import signal

import numpy as np
import onnx
import pytest
from support import command, model, normal, outputs, python

import eqsat
from eqsat.demo import default_mask, tiny_bert

BERT = tiny_bert(layers=1).SerializeToString()
WRONG_RULE = """
from eqsat.ops import Erf
from eqsat.rules import rule, variables
(x,) = variables("x")
RULES = [rule("drop-erf", Erf(x), x)]
"""


@pytest.fixture
def source(tmp_path):
    (path := tmp_path / "in.onnx").write_bytes(BERT)
    return path


def test_the_table_the_report_and_the_model(source, tmp_path):
    done = python("-m", "eqsat", "optimize", source, "-o", tmp_path / "out.onnx", "--report", tmp_path / "r.json")
    assert done.returncode == 0 and all(" s: " in line for line in done.stderr.splitlines())  # progress at most
    report = json.loads((tmp_path / "r.json").read_text())
    written = onnx.load(tmp_path / "out.onnx")
    assert report["nodes_after"] == len(written.graph.node) < report["nodes_before"]
    assert done.stdout.startswith(f"{eqsat.Report.load(tmp_path / 'r.json')}\nwrote   {tmp_path / 'out.onnx'} (")
    for words in (" nodes, ", next(iter(report["gains"])), report["stop"], "verified: error"):
        assert words in done.stdout


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "no such file"),
        (b"", "is empty"),
        (BERT[: len(BERT) // 2], "truncated"),
        (BERT[:-1], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html></html>", "web page"),
        (b"just some words\n", "is text in no format that eqsat knows"),
        (onnx.numpy_helper.from_array(normal(3)).SerializeToString(), "not an ONNX model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_one_line(tmp_path, content, cause):
    path = tmp_path / "in.onnx"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(eqsat.EqsatError, match=rf"\A{path}: .*{cause}.*\Z"):
        command("optimize", path, "-o", tmp_path / "out.onnx")
    assert set(tmp_path.iterdir()) <= {path}


def test_an_error_is_no_traceback(tmp_path):
    done = python("-m", "eqsat", "optimize", "absent.onnx", "-o", "out.onnx", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == "eqsat: absent.onnx: cannot be read: no such file or directory\n"


@pytest.mark.parametrize("output", ["absent/out.onnx", ".", "in.onnx/out.onnx"])
def test_an_output_that_cannot_be_written(source, tmp_path, output):
    with pytest.raises(eqsat.EqsatError, match="cannot be written"):
        command("optimize", source, "-o", tmp_path / output)
    assert list(tmp_path.iterdir()) == [source]


def test_the_output_may_be_the_input(source):
    ids = np.arange(6).reshape(2, 3)
    wanted = outputs(source, input_ids=ids)
    command("optimize", source, "-o", source)
    assert source.read_bytes() != BERT
    np.testing.assert_allclose(outputs(source, input_ids=ids), wanted, atol=1e-4)


def test_the_report_may_not_be_a_model(source, tmp_path):
    with pytest.raises(eqsat.EqsatError, match="would overwrite"):
        command("optimize", source, "-o", tmp_path / "out.onnx", "--report", source)
    assert source.read_bytes() == BERT


@pytest.mark.parametrize(
    "arguments",
    ["optimize -o", "optimize -o o.onnx --report", "show -o", "strip -o o.onnx --weights", "compare --json"],
)
def test_no_output_takes_the_place_of_the_weights(tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.load_from_string(BERT), "in.onnx", save_as_external_data=True, location="in.data")
    weights, (name, *flags) = (tmp_path / "in.data").read_bytes(), arguments.split()
    with pytest.raises(eqsat.EqsatError, match=r"in\.data: this would overwrite the model's weights"):
        command(name, "in.onnx", *flags, "in.data")
    assert (tmp_path / "in.data").read_bytes() == weights


def test_the_report_may_not_be_the_feeds(source, tmp_path):
    np.savez(feeds := tmp_path / "feeds.npz", input_ids=[[1, 2]])
    with pytest.raises(eqsat.EqsatError, match="would overwrite an input"):
        command("optimize", source, "-o", tmp_path / "out.onnx", "--feeds", feeds, "--report", feeds)


@pytest.mark.parametrize("limit", [100, 10_000, 100_000])
def test_a_full_disk_leaves_the_earlier_output(source, tmp_path, limit):
    def small_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    (earlier := tmp_path / "out.onnx").write_bytes(b"earlier")
    done = python("-B", "-m", "eqsat", "optimize", source, "-o", earlier, preexec_fn=small_files)
    assert done.returncode == 1
    assert "file too large" in done.stderr
    assert done.stderr.count("\n") == 1
    assert (earlier.read_bytes(), source.read_bytes()) == (b"earlier", BERT)
    assert set(tmp_path.iterdir()) == {source, earlier}


def test_an_interrupted_write_leaves_the_earlier_output(source, tmp_path, monkeypatch):
    def interrupt(self):
        raise KeyboardInterrupt

    result = eqsat.optimize(source, verify=False)
    monkeypatch.setattr(eqsat.graph.constants.Stored, "chunks", interrupt)
    with pytest.raises(KeyboardInterrupt):
        result.save(source)
    assert source.read_bytes() == BERT
    assert list(tmp_path.iterdir()) == [source]


def test_a_failed_check_writes_only_the_report(source, tmp_path):
    (rules := tmp_path / "rules.py").write_text(WRONG_RULE)
    arguments = ("optimize", source, "-o", tmp_path / "out.onnx", "--rules", rules, "--cost", "nodes")
    with pytest.raises(eqsat.VerificationError, match="--skip drop-erf"):
        command(*arguments, "--report", tmp_path / "r.json")
    assert not (tmp_path / "out.onnx").exists()
    assert eqsat.Report.load(tmp_path / "r.json").verification.status == "failed"
    assert "verified: error" in command(*arguments, "--skip", "drop-erf")


def test_names_cannot_drive_the_terminal(tmp_path):
    proto = model("(float[2] x) => (float[2] y) { y = my.Op(x) }")
    proto.graph.node[0].op_type = "Op\x1b[2J"
    onnx.save(proto, tmp_path / "in.onnx")
    assert "Op\\x1b[2J" in command("optimize", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx")


def test_the_bytes_do_not_depend_on_the_hash_seed(source, tmp_path):
    for seed in "12":
        arguments = ("optimize", source, "-o", tmp_path / f"{seed}.onnx", "--no-verify")
        assert python("-m", "eqsat", *arguments, env={**os.environ, "PYTHONHASHSEED": seed}).returncode == 0
    assert (tmp_path / "1.onnx").read_bytes() == (tmp_path / "2.onnx").read_bytes()


@pytest.mark.parametrize("arguments", [["-c", "import eqsat"], ["-m", "eqsat", "--help"]])
def test_a_start_loads_nothing_heavy(arguments):
    done = python("-X", "importtime", *arguments)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "eqsat" in loaded) == (0, True)
    assert not {name for name in loaded if name.startswith(("egglog", "eqsat.engine", "highspy", "numpy", "onnx"))}


def test_egglog_itself_still_imports_after_an_optimization(tmp_path):
    onnx.save(default_mask(), tmp_path / "in.onnx")
    code = "import eqsat; eqsat.optimize('in.onnx', verify=False); import egglog; print(egglog.EGraph().extract(1))"
    assert python("-c", code.replace("(1)", "(egglog.i64(1) + 1)"), cwd=tmp_path).stdout == "i64(2)\n"
