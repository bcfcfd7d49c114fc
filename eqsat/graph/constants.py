"""Constant tensors, read or computed only when their elements are needed.

Constants compare by identity. Small ones are interned by their bytes, and derived ones by how they are computed.
"""

from __future__ import annotations

import math
import os
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from eqsat.graph.types import FLOAT32, HALVES, NUMBERS, Array, DType, TensorType
from eqsat.support.errors import EqsatError
from eqsat.support.files import open_input

SMALL = 4096  # elements; up to here a constant is held in memory and folded at once
CHUNK = 4 << 20  # bytes read at a time

_interned: weakref.WeakValueDictionary[Hashable, Constant] = weakref.WeakValueDictionary()


class Summary(NamedTuple):
    """The range of the elements that are numbers, and whether any is not."""

    low: float
    high: float
    nan: bool


class Constant:
    def __init__(self, dtype: DType, shape: tuple[int, ...]) -> None:
        self.dtype, self.shape = dtype, shape
        self.size = math.prod(shape)
        self.nbytes = self.size * dtype.itemsize

    def __repr__(self) -> str:
        if isinstance(self, Literal) and self.size <= 8:
            return np.array2string(self.array(), separator=", ", max_line_width=999).replace("\n", "")
        return f"<{TensorType(self.dtype, self.shape)}>"

    def array(self) -> Array:
        """The elements. Never write to them."""
        raise NotImplementedError

    def unrounded(self) -> Array:
        """The elements to compute further with. Those of a 16-bit constant that we computed are float32."""
        return self.array()

    def chunks(self) -> Iterator[bytes | memoryview]:
        """The bytes of the elements, in C order and little-endian."""
        data = np.ascontiguousarray(self.array()).reshape(-1).view(np.uint8).data
        return (data[start : start + CHUNK] for start in range(0, len(data), CHUNK))

    def head(self, count: int) -> bytes:
        """The first `count` bytes."""
        return bytes(next(self.chunks(), b"")[:count])

    @property
    def is_weight(self) -> bool:
        """Whether it is large enough that a result must not store it twice."""
        return self.nbytes > 1024

    @cached_property
    def summary(self) -> Summary:
        low, high, nan = math.inf, -math.inf, False
        for chunk in self.chunks():
            part = unhalved(np.frombuffer(chunk, self.dtype))
            least = part.min().item()
            if least != least:
                nan, part = True, part[~np.isnan(part)]
                if not part.size:
                    continue
                least = part.min().item()
            low, high = min(low, least), max(high, part.max().item())
        return Summary(low, high, nan)

    @cached_property
    def uniform(self) -> Literal | None:
        """The scalar that every element equals, if there is one."""
        if not self.size or self.dtype not in NUMBERS:
            return None
        first = np.frombuffer(self.head(256), self.dtype)
        if not (first == first[0]).all():
            return None
        if first.size < self.size and (self.summary.nan or self.summary.low != self.summary.high):
            return None
        return literal(first[0])

    @cached_property
    def zeros(self) -> tuple[Array, ...] | None:
        """For each axis, which of its slices hold only zeros. None if no slice does."""
        if not self.size or not self.shape or self.dtype not in NUMBERS or not self._may_have_zeros():
            return None
        used, axes = self.array() != 0, range(len(self.shape))
        found = tuple(~used.any(tuple(other for other in axes if other != axis)) for axis in axes)
        return found if any(each.any() for each in found) else None

    def _may_have_zeros(self) -> bool:
        """Such a slice crosses the first row or the first column."""
        row, start = self.size // self.shape[0], 0
        for chunk in self.chunks():
            part = np.frombuffer(chunk, self.dtype)
            if (part[-start % row :: row] == 0).any() or (part[: max(row - start, 0)] == 0).any():
                return True
            start += part.size
        return False

    def has_bytes_of(self, other: Constant) -> bool:
        alike = (self.dtype, self.shape, self.nbytes) == (other.dtype, other.shape, other.nbytes)
        return alike and all(bytes(a) == bytes(b) for a, b in zip(self.chunks(), other.chunks()))


class Literal(Constant):
    """A small constant. Make one with `literal`."""

    def __init__(self, dtype: DType, shape: tuple[int, ...], data: bytes) -> None:
        super().__init__(dtype, shape)
        self._array = np.frombuffer(data, dtype).reshape(shape)

    def array(self) -> Array:
        return self._array

    def __reduce__(self) -> tuple[Any, ...]:
        return literal, (self._array,)


class Rounded(Literal):
    """A small constant of 16-bit floats that remembers the float32 elements from which it was rounded."""

    def __init__(self, wide: Literal, dtype: DType) -> None:
        super().__init__(dtype, wide.shape, converted(wide.array(), dtype).tobytes())
        self._wide = wide

    def unrounded(self) -> Array:
        return self._wide.array()

    def __reduce__(self) -> tuple[Any, ...]:
        return rounded, (self.unrounded(), self.dtype)


class Deferred(Constant):
    """A constant that some object in memory holds."""

    def __init__(self, dtype: DType, shape: tuple[int, ...], load: Callable[[], Array]) -> None:
        super().__init__(dtype, shape)
        self._load = load

    def array(self) -> Array:
        return self._load()


class Blob:
    """An open file. It stays readable when its path is overwritten, as when a model is optimized in place."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self.file, self.name = file, name
        self._lock = threading.Lock()
        weakref.finalize(self, file.close)

    @classmethod
    def scratch(cls) -> Blob:
        return cls(tempfile.TemporaryFile(), "a temporary file")

    @property
    def size(self) -> int:
        return os.fstat(self.file.fileno()).st_size

    def read(self, offset: int, count: int) -> bytes:
        data = self._piece(offset, count)
        while len(data) < count:  # one call reads 2 GB at most
            if not (more := self._piece(offset + len(data), count - len(data))):
                raise EqsatError(f"{self.name}: the file ends in the middle of a tensor")
            data += more
        return data

    def _piece(self, offset: int, count: int) -> bytes:
        if sys.platform != "win32":  # forked processes share the file's position, so none may rely on it
            return os.pread(self.file.fileno(), count, offset)
        with self._lock:
            self.file.seek(offset)
            return self.file.read(count)

    def append(self, chunks: Iterator[bytes | memoryview]) -> int:
        """Writes at the end, and returns where."""
        with self._lock:
            offset = self.file.seek(0, os.SEEK_END)
            self.file.writelines(chunks)
            self.file.flush()
        return offset


class Closed(NamedTuple):
    """A file that is opened for each read, for models that have more files than a process may keep open."""

    name: str
    size: int

    def read(self, offset: int, count: int) -> bytes:
        return Blob(open_input(Path(self.name)), self.name).read(offset, count)


class Stored(Constant):
    """A constant whose bytes are in a file."""

    def __init__(self, dtype: DType, shape: tuple[int, ...], blob: Blob | Closed, offset: int, nbytes: int) -> None:
        super().__init__(dtype, shape)
        self.blob, self.offset, self.nbytes = blob, offset, nbytes

    def array(self) -> Array:
        return np.frombuffer(self.blob.read(self.offset, self.nbytes), self.dtype).reshape(self.shape)

    def chunks(self) -> Iterator[bytes | memoryview]:
        starts = range(0, self.nbytes, CHUNK)
        return (self.blob.read(self.offset + start, min(CHUNK, self.nbytes - start)) for start in starts)

    def head(self, count: int) -> bytes:
        return self.blob.read(self.offset, min(count, self.nbytes))


class Derived(Constant):
    """A function of other constants. Make one with `derived`. `compute` takes and gives unrounded elements."""

    def __init__(
        self,
        key: tuple[Any, ...],
        type: tuple[DType, tuple[int, ...]],
        compute: Callable[..., Array],
        operands: tuple[Constant, ...],
    ) -> None:
        super().__init__(*type)
        self.key, self.compute, self.operands = key, compute, operands
        self.depth: int = 1 + max((c.depth for c in operands if isinstance(c, Derived)), default=0)
        self.uniform = None  # not worth computing a weight to find out
        self._settled: Constant | None = None

    def array(self) -> Array:
        return self._settled.array() if self._settled else converted(self.unrounded(), self.dtype)

    def unrounded(self) -> Array:
        if self._settled and (self.size <= SMALL or self.dtype not in HALVES):
            return self._settled.unrounded()
        arrays = {operand: operand.unrounded() for operand in dict.fromkeys(self.operands)}
        array = self.compute(*(arrays[operand] for operand in self.operands))
        if self.size <= SMALL:
            self._settled = rounded(array, self.dtype)
        return array

    def chunks(self) -> Iterator[bytes | memoryview]:
        return self._settled.chunks() if self._settled else super().chunks()

    def _may_have_zeros(self) -> bool:
        return any(operand.zeros for operand in self.operands)  # not worth computing a weight to find others

    def settle(self, scratch: Blob) -> None:
        """Computes the elements now, and keeps them out of memory."""
        if self.size <= SMALL:
            self.array()
        elif not self._settled:
            self._settled = Stored(self.dtype, self.shape, scratch, scratch.append(self.chunks()), self.nbytes)


def literal(value: Any, dtype: DType | None = None) -> Literal:
    array = np.asarray(value, dtype)
    key = (array.dtype, array.shape, array.tobytes())
    found = _interned.get(key)
    if not isinstance(found, Literal):
        found = _interned[key] = Literal(*key)
    return found


def rounded(array: Array, dtype: DType) -> Literal:
    """The small constant of this type whose unrounded elements are `array`."""
    plain = literal(converted(array, dtype))
    if array.dtype != FLOAT32 or dtype not in HALVES or np.array_equal(unhalved(plain.array()), array, equal_nan=True):
        return plain
    key = (Rounded, wide := literal(array), dtype)
    if not isinstance(found := _interned.get(key), Literal):
        found = _interned[key] = Rounded(wide, dtype)
    return found


def converted(array: Array, dtype: DType) -> Array:
    """In another element type, where a number that is too large becomes infinite without a warning."""
    with np.errstate(over="ignore"):
        return array.astype(dtype, copy=False)


def unhalved(array: Array) -> Array:
    """In the type in which kernels compute on it."""
    return array.astype(FLOAT32) if array.dtype in HALVES else array


def constant(array: Array) -> Constant:
    """A constant with the elements of `array`, which must not change afterwards."""
    if array.size <= SMALL and array.dtype in NUMBERS:
        return literal(array)
    return Deferred(array.dtype, array.shape, lambda: array)


def derived(key: tuple[Any, ...], *recipe: Any) -> Constant:
    """The Derived that has this key. It is made from `recipe` if there is none yet."""
    if (found := _interned.get(key)) is None:
        found = _interned[key] = Derived(key, *recipe)
    return found
