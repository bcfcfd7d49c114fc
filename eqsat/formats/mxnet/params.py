"""The .params file: a list of arrays, then a list of their names."""

import glob
import math
import re
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from eqsat.formats.vocabulary import is_possible
from eqsat.graph import Constant
from eqsat.graph.constants import SMALL, Blob, Stored, literal
from eqsat.graph.limits import MAX_RANK
from eqsat.support.errors import EqsatError, printable
from eqsat.support.files import failure, open_input

MAGIC, CPU, DENSE = 0x112, 1, 0
# Of an array. Before V1 it began with its rank; V2 added the storage type, and V3 scalars and empty axes.
V1, V2, V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
DTYPES = [np.dtype(name) for name in ("f4", "f8", "f2", "u1", "i4", "i1", "i8", "?", "i2", "u2", "u4", "u8")]
SUFFIX, EPOCH = "-symbol.json", r"-[0-9]{4,}\.params"


def path_for(symbol: Path) -> Path:
    """Where the weights of this symbol file are written."""
    is_checkpoint = symbol.name.endswith(SUFFIX)
    return symbol.with_name(f"{_prefix(symbol)}{'-0000' * is_checkpoint}.params")


def beside(symbol: Path) -> list[Path]:
    """The files that may hold the weights of this symbol file: `NAME.params` for `NAME.json`, or else each epoch's."""
    if not symbol.name.endswith(SUFFIX) and path_for(symbol).exists():
        return [path_for(symbol)]
    found = symbol.parent.glob(f"{glob.escape(_prefix(symbol))}-*.params")
    return sorted(path for path in found if re.fullmatch(EPOCH, path.name.removeprefix(_prefix(symbol))))


def symbol_of(weights: Path) -> Path:
    """The symbol file that lies beside these weights."""
    prefixes = (re.sub(rf"({EPOCH}|\.params)\Z", "", weights.name), weights.stem)
    names = (f"{weights.stem}.json", *(prefix + end for end in (SUFFIX, ".json") for prefix in prefixes))
    if found := next((path for path in map(weights.with_name, names) if path.exists()), None):
        return found
    raise failure(weights, printable(f"holds only MXNet's weights, and no {prefixes[0]}{SUFFIX} lies beside it"))


def is_weights(path: Path) -> bool:
    with open_input(path) as file:
        return file.read(8) == MAGIC.to_bytes(8, "little")


def _prefix(symbol: Path) -> str:
    return symbol.name.removesuffix(SUFFIX if symbol.name.endswith(SUFFIX) else ".json")


def read(path: Path) -> dict[str, Constant]:
    """Arrays that have no names get their numbers."""
    file = _Cursor(path)
    if file.unpack("QQ")[0] != MAGIC:
        raise file.error("it is no MXNet .params file")
    arrays = [_array(file) for _ in range(file.count("arrays"))]
    if (count := file.count("names")) not in (0, len(arrays)):
        raise file.error(f"there are {count} names for {len(arrays)} arrays")
    names = [file.take(file.unpack("Q")[0]).decode(errors="replace") for _ in range(count)]
    return {name: array for name, array in zip(names or map(str, range(len(arrays))), arrays) if array is not None}


class _Cursor:
    def __init__(self, path: Path) -> None:
        self.blob = Blob(open_input(path), str(path))
        self.size, self.start, self.stop = self.blob.size, 0, 0  # `start` and `stop` enclose the last item

    def error(self, cause: str) -> EqsatError:
        return failure(self.blob.name, f"byte {self.start}: {cause}")

    def skip(self, count: int) -> int:
        self.start, self.stop = self.stop, self.stop + count
        if self.stop > self.size:
            raise self.error(f"{count} bytes are needed, and {self.size - self.start} are left")
        return self.start

    def take(self, count: int) -> bytes:
        return self.blob.read(self.skip(count), count)

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{layout}", self.take(struct.calcsize(f"<{layout}")))

    def count(self, what: str) -> int:
        if 4 * (count := int(self.unpack("Q")[0])) > self.size - self.stop:
            raise self.error(f"{count} {what} do not fit the {self.size - self.stop} bytes that are left")
        return count


def _array(file: _Cursor) -> Constant | None:
    (version,) = file.unpack("I")
    if version in (V2, V3) and file.unpack("i")[0] > DENSE:
        raise file.error("a sparse array cannot be read; convert it with tostype('default')")
    rank = file.unpack("i")[0] if version in (V1, V2, V3) else version
    if rank == (-1 if version == V3 else 0):
        return None
    if not 0 <= rank <= MAX_RANK:
        raise file.error(f"an array has rank {rank}, and the limit is {MAX_RANK}")
    shape = file.unpack(f"{rank}{'q' if version in (V1, V2, V3) else 'I'}")
    if not is_possible(shape):
        raise file.error(f"an array has the impossible shape {list(shape)}")
    if not 0 <= (code := file.unpack("iii")[2]) < len(DTYPES):
        raise file.error(f"an array has the element type {code}, which cannot be read")
    nbytes = math.prod(shape) * DTYPES[code].itemsize
    value = Stored(DTYPES[code], shape, file.blob, file.skip(nbytes), nbytes)
    return literal(value.array()) if value.size <= SMALL else value


def chunks(arrays: Mapping[str, Constant]) -> Iterator[bytes | memoryview]:
    yield struct.pack("<QQQ", MAGIC, 0, len(arrays))
    for value in arrays.values():
        version, rank = V2 if value.shape and value.size else V3, len(value.shape)
        yield struct.pack(f"<Iii{rank}qiii", version, DENSE, rank, *value.shape, CPU, 0, DTYPES.index(value.dtype))
        yield from value.chunks()
    yield struct.pack("<Q", len(arrays))
    for name in map(str.encode, arrays):
        yield struct.pack("<Q", len(name)) + name
