"""Trees of arrays and plain data, in files that `torch.load(weights_only=True)` opens."""

import io
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rltrain.base.errors import RunError, shortage
from rltrain.base.files import atomic

ARRAY, SCALAR = "__array__", "__scalar__"


class Damaged(RunError):
    """A file that is missing, cut short, or fails its checksums."""


def dumps(tree: Any) -> bytes:
    content = io.BytesIO()
    torch.save(_pack(tree, "state"), content)
    return content.getvalue()


def loads(content: bytes) -> Any:
    return _unpack(torch.load(io.BytesIO(content), map_location="cpu", weights_only=True))


def write(path: Path, tree: Any) -> None:
    content = dumps(tree)  # by way of memory, since torch turns a full disk into an error that names no cause
    with atomic(path) as file:
        file.write(content)


def read(path: Path) -> Any:
    try:
        content = path.read_bytes()  # any other failure to read says nothing of the file
    except FileNotFoundError:
        raise Damaged(f"{path} is missing") from None
    try:
        # Torch writes a CRC for each record, but never checks it.
        if zipfile.ZipFile(io.BytesIO(content)).testzip() is not None:
            raise ValueError("a checksum is wrong")
        return loads(content)
    except Exception as error:  # damaged bytes fail in many ways
        if shortage(error):
            raise
        raise Damaged(f"{path} is damaged ({str(error).partition(chr(10))[0][:80]})") from None


def check_storable(tree: Any, name: str) -> None:
    _pack(tree, name)


def all_finite(tree: Any) -> bool:
    """Whether every tensor is free of NaN."""
    if isinstance(tree, dict | list):
        return all(map(all_finite, tree.values() if isinstance(tree, dict) else tree))
    return not isinstance(tree, torch.Tensor) or not tree.isnan().any()


def _pack(tree: Any, where: str) -> Any:
    if tree is None or type(tree) in (bool, int, float, str):
        return tree
    if isinstance(tree, np.ndarray | np.generic) and tree.dtype.kind in "biuf":
        array = np.require(tree, requirements=["C", "W"])
        if not array.size:  # empty ones may share an address, which torch refuses for unlike dtypes
            array = array.copy()
        return {ARRAY if isinstance(tree, np.ndarray) else SCALAR: torch.from_numpy(array)}
    if isinstance(tree, torch.Tensor):
        return tree.detach()
    if isinstance(tree, dict):
        return {_pack(_plain(key), where): _pack(value, f"{where}.{key}") for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        items = [_pack(item, where) for item in tree]
        return items if isinstance(tree, list) else tuple(items)
    raise RunError(
        f"A checkpoint holds only numbers, text, arrays, tensors, lists and dicts, but {where} "
        f"is a {type(tree).__name__}."
    )


def _plain(key: Any) -> Any:
    return key.item() if isinstance(key, np.generic) else key


def _unpack(tree: Any) -> Any:
    if isinstance(tree, dict):
        if ARRAY in tree or SCALAR in tree:
            return tree[ARRAY].numpy() if ARRAY in tree else tree[SCALAR].numpy()[()]
        return {key: _unpack(value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return type(tree)(map(_unpack, tree))
    return tree
