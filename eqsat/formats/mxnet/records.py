"""What a symbol file has beside its graph, and its attributes, which are all strings."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from eqsat.graph import TensorType

Strings = Mapping[str, str]

MISSING, MISSING_VERSION = "__eqsat_missing__", "1"  # our mark on a variable that stands for a weight
BATCH_NORMS = frozenset({"BatchNorm", "BatchNorm_v1", "CuDNNBatchNorm", "_contrib_SyncBatchNorm"})
STATES = {3: "moving_mean", 4: "moving_var"}  # a batch normalization's auxiliary inputs
# Their second input is a label, which only training reads.
LOSSES = frozenset(
    {"SoftmaxOutput", "Softmax", "LinearRegressionOutput", "LogisticRegressionOutput", "MAERegressionOutput"}
)

_HIDDEN = re.compile(r"\A__.*__\Z|(ctx_group|lr_mult|wd_mult|force_mirroring|mirror_stage|profiler_scope)\Z")
_WORDS = {"True": True, "true": True, "False": False, "false": False, "None": None}


class NodeRecord(NamedTuple):
    attrs: Strings
    result: str  # the name that its first result was given
    states: tuple[int, ...]  # the inputs that training overwrites
    label: str | None  # a variable that is no input of the graph
    rest: Mapping[str, Any]  # further keys, such as the bodies of a loop


@dataclass
class Symbol:
    key: str = "attrs"  # under which a node has its attributes
    rest: dict[str, Any] = field(default_factory=lambda: {"attrs": {"mxnet_version": ["int", 10200]}})
    variables: dict[str, Strings] = field(default_factory=dict)
    inputs: Mapping[str, TensorType] = field(default_factory=dict)  # as they were read
    prefixed: bool = True  # whether the stored names begin with "arg:" and "aux:"
    files: tuple[Path, Path] | None = None  # the symbol and the weights that it was read from
    remarks: list[str] = field(default_factory=list)


def parsed(attrs: Strings) -> dict[str, Any]:
    """The operator's own attributes, without the notes for the trainer."""
    return {key: value_of(text) for key, text in attrs.items() if not _HIDDEN.search(key)}


def value_of(text: str) -> Any:
    if (found := re.fullmatch(r"[(\[]([^()\[\]]*)[)\]]", text.strip())) is None:
        return _scalar(text)
    return tuple(_scalar(item) for item in found[1].split(",") if item.strip())


def _scalar(text: str) -> Any:
    word = text.strip()
    if re.fullmatch(r"[-+]?[0-9]{1,19}L?", word):  # Python 2 wrote the L
        return int(word.removesuffix("L"))
    if re.fullmatch(r"[-+]?(inf|([0-9]++\.?[0-9]*+|\.[0-9]+)([eE][-+]?[0-9]+)?)", word):
        return float(word)
    return _WORDS.get(word, text)
