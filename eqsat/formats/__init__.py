"""Finding the reader for a file or for a framework's own object. A reader is imported only when it is needed."""

import importlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eqsat.formats.pastes import format_in
from eqsat.formats.text import as_utf8, normalized
from eqsat.graph import Graph
from eqsat.ops.format import Format
from eqsat.support.errors import EqsatError
from eqsat.support.files import failure, open_input

HEAD = 64 << 10  # bytes from which a format is told


@dataclass(frozen=True)
class Reader:
    """`module` has `read(path) -> Graph`."""

    module: str
    recognises: Callable[[bytes], object]  # the start of a file


def _starts(words: bytes, comment: bytes = rb"(?!)") -> Callable[[bytes], object]:
    return re.compile(rb"(?s)(?:\s|```\w*|%b)*+(?:%b)" % (comment, words)).match


def _may_be_onnx(head: bytes) -> object:
    """Protobuf has no magic number, so ONNX takes every file that is not text, and its own forms of text."""
    from eqsat.formats.onnx.text import form_in

    return re.search(rb"[\x00-\x08\x0e-\x19]", head) or form_in(head)


_RELAY = rb"#\[version|v\d+\.\d+\.\d+|def\s+@|fn\s*\(|type\s+\w|free_var\s|let\s+%|%\w+\s*="
_NNTXT = rb"(?:version|(?:global|training)_config|network|parameter|dataset|optimizer|monitor|executor)\s*[:{]"
_ONNX_KEY = rb'"(?:ir_?[vV]ersion|opset_?[iI]mport|producer_?[nN]ame|doc_?[sS]tring|domain|functions|graph)"'  # in JSON
_NET = rb"\A\x89HDF\r\n|\A[^\x00-\x08]*?\b(?:Net[A-Z]\w*+|[A-Z]\w*+(?<=Layer))\s*\[[\s>]*(?:<\||Association)"
# In the order in which they are tried.
READERS = {
    "relay": Reader("eqsat.formats.relay", _starts(_RELAY, rb"//[^\r\n]*|/\*.*?\*/")),
    "mxnet": Reader("eqsat.formats.mxnet", _starts(rb"\A\x12\x01\0{14}|\{(?!\s*%b)" % _ONNX_KEY)),
    "nnabla": Reader("eqsat.formats.nnabla", _starts(rb"\APK\x03\x04|" + _NNTXT, rb"#[^\r\n]*")),
    "debugprint": Reader("eqsat.formats.debugprint", re.compile(rb"\A[^\x00-\x08]*?\[(id |@)\w+\]").match),
    "wolfram": Reader("eqsat.formats.wolfram", re.compile(_NET).match),
    "onnx": Reader("eqsat.formats.onnx", _may_be_onnx),
}
# The classes of frameworks' own objects, each with the module and the function that make a Graph of one.
LIVE = {
    "ModelProto": ("eqsat.formats.onnx", "from_proto"),
    "Variable": ("eqsat.formats.pytensor", "from_pytensor"),
    "FunctionGraph": ("eqsat.formats.pytensor", "from_pytensor"),
    "torch.ExportedProgram": ("eqsat.formats.torch", "from_torch"),
    "torch.Module": ("eqsat.formats.torch", "from_torch"),
}
# PyTorch's files are pickles, or hold some. Each kind with its suffixes, its start, and the code that would load it.
PICKLES = {
    "program": (
        (".pt2",),
        rb"(?s)PK\x03\x04.*(/data/weights/|/archive_format|serialized_exported_program\.json)",
        "program = torch.export.load({!r}); eqsat.optimize(program)",
    ),
    "pickle": (
        (".pt", ".pth"),
        rb"(?s)PK\x03\x04.*data\.pkl|\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19",
        "module = torch.load({!r}, weights_only=False); eqsat.optimize(module, example_inputs=(x,))",
    ),
}
# Files that people mistake for models.
IMPOSTORS = {
    rb"\Z": "is empty",
    rb"version https://git-lfs": "is a Git LFS pointer, not the model; fetch that with `git lfs pull`",
    rb"(?i)\s*<(!doctype|html|head|\?xml)": "is a web page, not a model; download the raw file",
    rb"# \w+: [\d,]+ nodes?\b": "is a program as `eqsat show` prints it, which is not read back",
}


def load(model: Any, format: str | None = None) -> Graph:
    """The graph of a file, or of a framework's own object. The format is told from the content unless it is given."""
    if isinstance(model, Graph):
        return model
    if isinstance(model, str) or hasattr(model, "__fspath__"):
        return _read(Path(model), format)
    if type(model).__name__ == "ONNXProgram":  # what torch.onnx.export returns
        model = model.model_proto
    first = model[0] if isinstance(model, list | tuple) and model else model
    names = (name for base in type(first).__mro__ for name in (base.__name__, _in_package(base)))
    if kind := next((name for name in names if name in LIVE), None):
        module, function = LIVE[kind]
        graph: Graph = getattr(importlib.import_module(module), function)(model)
        return graph
    if callable(model):
        raise EqsatError("a function of PyTorch's tensors needs example_inputs=(x, ...)")
    raise EqsatError(f"a model is a path, a framework's own object or an eqsat.Graph, not {type(model).__name__}")


def _in_package(kind: type) -> str:
    """`torch.Module` for torch.nn.Module, since other packages have classes of that name."""
    return f"{kind.__module__.partition('.')[0]}.{kind.__name__}"


def _read(path: Path, format: str | None) -> Graph:
    if format is not None and format not in READERS:
        raise EqsatError(f"no format is named {format!r}; there are {', '.join(READERS)}")
    with open_input(path) as file:
        head = as_utf8(file.read(HEAD))
    for kind, (suffixes, start, code) in PICKLES.items():
        if path.suffix.lower() in suffixes or re.match(start, head):
            advice = f"If you trust it, load it in Python: {code.format(str(path))}"
            raise failure(path, f"is a PyTorch {kind}, and loading one can run code. {advice}")
    for start, what in IMPOSTORS.items():
        if re.match(start, head):
            raise failure(path, what)
    graph: Graph = importlib.import_module(READERS[format or _format_of(path, head)].module).read(path)
    return graph


def _format_of(path: Path, head: bytes) -> str:
    text = normalized(head.decode(errors="replace"))
    clean = head if head.startswith(b"\x89HDF") else text.encode()
    # A paste comes first, since its prose may begin as a format does: "type inference fails on this".
    pasted = None if re.search(r"[\x00-\x08]", text) else format_in(text)
    format = pasted or next((name for name, reader in READERS.items() if reader.recognises(clean)), None)
    if path.suffix.lower() == ".wlnet" and format != "wolfram":
        raise failure(path, "is no .wlnet, or its start is damaged: it does not begin as an HDF5 file does")
    if format:
        return format
    if re.search(r"\b(Net(Chain|Graph|Model)|[A-Z]\w*Layer)\[", text):
        return "wolfram"  # whose reader says that it does not run code
    raise failure(path, f"is text in no format that eqsat knows; if it is one of {', '.join(READERS)}, give --format")


def retarget(graph: Graph, to: str | None, opset: int | None) -> tuple[Graph, Format]:
    """The graph to lower, and the format to write: its own, or ONNX."""
    if to not in (None, "onnx"):
        raise EqsatError(f"a graph can be converted only to 'onnx', not to {to!r}")
    if to is None and opset is None:
        return graph, graph.format
    from eqsat.formats.onnx.format import DEFAULT_OPSET, Onnx
    from eqsat.formats.onnx.opsets import with_opset

    if isinstance(graph.format, Onnx):
        graph = graph if opset in (None, graph.format.opset) else with_opset(graph, opset or 0)
        return graph, graph.format
    if to is None:
        raise EqsatError("an opset can be set only where the result is ONNX")
    from eqsat.formats.vocabulary import Tabled

    graph = graph.format.exportable(graph) if isinstance(graph.format, Tabled) else graph
    return graph, Onnx.new(DEFAULT_OPSET if opset is None else opset)
