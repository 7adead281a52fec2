"""Read both file formats of `torch.save` without executing any code from the file.

A checkpoint is a pickle, which can name any function to be called. This unpickler resolves only
the names that rebuild tensors and ordered dicts. Every other name becomes an inert `PickleStub`.
"""

import io
import math
import pickle
import zipfile
from collections import OrderedDict
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

_LEGACY_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_BFLOAT16_BITS_DTYPE = "<u2"  # NumPy has no bfloat16
_STORAGE_DTYPES = {
    "DoubleStorage": "<f8",
    "FloatStorage": "<f4",
    "HalfStorage": "<f2",
    "BFloat16Storage": _BFLOAT16_BITS_DTYPE,
    "LongStorage": "<i8",
    "IntStorage": "<i4",
    "ShortStorage": "<i2",
    "CharStorage": "i1",
    "ByteStorage": "u1",
    "BoolStorage": "?",
}


class PickleStub:
    """Replaces any class or function in a pickle, and only records the state that is set on it."""

    state: Any = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __call__(self, *args: Any) -> None:
        pass

    # The methods through which a pickle fills a dict, a list or a set.
    __setitem__ = __call__
    append = __call__
    extend = __call__
    add = __call__


@dataclass
class _Storage:
    dtype: np.dtype[Any]
    content: bytes = b""


@dataclass
class SavedTensor:
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def __setstate__(self, state: Any) -> None:
        """Ignore the state of a torch 0.3 Parameter: (requires_grad, volatile, hooks)."""

    def to_numpy(self) -> NDArray[np.float32]:
        dtype = self.storage.dtype
        content = self.storage.content
        if dtype.kind != "f" and dtype != _BFLOAT16_BITS_DTYPE:
            raise ValueError(f"a weight has the type {dtype}, which is not floating-point")
        if math.prod(self.shape) * dtype.itemsize > len(content):
            raise ValueError(f"a tensor of shape {self.shape} is larger than its stored data")
        byte_offset = self.offset * dtype.itemsize
        byte_strides = [stride * dtype.itemsize for stride in self.strides]
        view = np.ndarray(self.shape, dtype, content, byte_offset, byte_strides)
        if dtype == _BFLOAT16_BITS_DTYPE:  # bfloat16 is the upper half of a float32
            view = (view.astype(np.uint32) << 16).view(np.float32)
        return np.array(view, dtype=np.float32, order="C")


class _RestrictedUnpickler(pickle._Unpickler):
    """Extends the pure-Python unpickler: the C one allocates gigabytes for a damaged memo index."""

    # A bytearray is also allocated before its content is read. Bytes have the same encoding.
    dispatch = dict(pickle._Unpickler.dispatch)  # noqa: RUF012
    dispatch[pickle.BYTEARRAY8[0]] = dispatch[pickle.BINBYTES8[0]]

    def __init__(self, file: BinaryIO, storages: dict[str, _Storage]) -> None:
        super().__init__(file, encoding="latin1")
        self.storages = storages

    def find_class(self, module: str, name: str) -> Any:
        # Return a new object each time, because a pickle can set attributes on the result.
        match module, name:
            case "collections", "OrderedDict":
                return partial(OrderedDict)
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *args: SavedTensor(*args[:4])
            case (
                ("torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state")
                | ("torch.nn.parameter", "Parameter")  # before torch 0.4.1
            ):
                return lambda tensor, *_: tensor
            case "torch" | "torch.cuda", _ if name in _STORAGE_DTYPES:
                return _STORAGE_DTYPES[name]
            case "copyreg" | "copy_reg", "_reconstructor":
                return lambda *_: PickleStub()
        return type("PickleStub", (PickleStub,), {})

    def persistent_load(self, reference: Any) -> Any:
        match reference:
            case ("module", module_class, *_):
                return module_class
            case ("storage", str(dtype), key, _, _) | ("storage", str(dtype), key, _, _, None):
                return self.storages.setdefault(str(key), _Storage(np.dtype(dtype)))
        raise ValueError("its tensor storage format is not supported")


def unpickle_checkpoint(path: Path) -> Any:
    """Return the saved object as nested containers, `PickleStub`s and `SavedTensor`s."""
    # Parse from memory, so that a damaged length or offset is never passed to a system call.
    content = path.read_bytes()
    if content.startswith(b"PK"):
        return _read_zip_format(io.BytesIO(content))
    return _read_legacy_format(io.BytesIO(content))


def _read_zip_format(file: BinaryIO) -> Any:
    storages: dict[str, _Storage] = {}
    with zipfile.ZipFile(file) as archive:
        root_directory = archive.namelist()[0].partition("/")[0]
        pickle_file = io.BytesIO(archive.read(f"{root_directory}/data.pkl"))
        saved_object = _RestrictedUnpickler(pickle_file, storages).load()
        for key, storage in storages.items():
            storage.content = archive.read(f"{root_directory}/data/{key}")
    return saved_object


def _read_legacy_format(file: BinaryIO) -> Any:
    """The file has five pickles, followed by the element count and content of each storage."""
    storages: dict[str, _Storage] = {}

    def read_pickle() -> Any:
        return _RestrictedUnpickler(file, storages).load()

    if read_pickle() != _LEGACY_MAGIC_NUMBER:
        raise ValueError("it was not written by torch.save")
    read_pickle()  # the protocol version
    read_pickle()  # system information
    saved_object = read_pickle()
    storage_keys = read_pickle()
    for key in storage_keys:
        storage = storages[key]
        byte_count = int.from_bytes(file.read(8), "little") * storage.dtype.itemsize
        storage.content = file.read(byte_count)
        if len(storage.content) < byte_count:
            raise EOFError("the file ends inside a tensor")
    return saved_object
