"""What a node takes and gives, between users' types and the forms of the extension modules."""

from __future__ import annotations

import json
import reprlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from wcflow_command.errors import Refusal

from ._arrays import Array, cast, is_foreign, to_host, to_torch, torch
from ._command import to_json
from ._frames import Frame, pack_frame, unpack_frame

# What a port is to Python. All but the first are the runtime's own kinds.
ARRAY = "array"
TENSOR = "tensor"
TENSOR_SET = "tensor set"
FRAME = "frame"


@dataclass
class Tensor:
    """An array with its metadata, which may hold anything that JSON does."""

    array: Array
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass
class TensorSet:
    """An ordered list of tensors that belong together."""

    tensors: list[Tensor]
    ident: int = 0
    metadata: dict[str, Any] = field(default_factory=dict)


def wrong_type(value: object, expected: str) -> Refusal:
    shown = "None" if value is None else f"{reprlib.repr(value)}, a {type(value).__name__}"
    return Refusal(f"it gave {shown}; expected {expected}")


def pack_metadata(metadata: object) -> str:
    if not isinstance(metadata, dict):
        raise wrong_type(metadata, "a dict of metadata")
    try:
        return to_json(metadata)
    except (TypeError, ValueError) as error:
        raise Refusal(f"it gave metadata that JSON cannot hold: {error}") from error


@dataclass
class TorchResult:
    """A node's PyTorch tensor, until the node's own references to it are all that is left."""

    alias: Array

    def is_shared(self) -> bool:
        storage = self.alias.untyped_storage()
        # The alias and this object for its storage are two users. Foreign memory cannot be resized.
        return bool(torch()._C._storage_Use_Count(storage._cdata) > 2 or not storage.resizable())

    def pack(self, device: str) -> Any:
        tensor = self.alias.cpu() if device == "cpu" else self.alias
        is_copy = tensor is not self.alias
        if not tensor.is_contiguous() or (not is_copy and self.is_shared()):
            tensor = tensor.clone(memory_format=torch().contiguous_format)
        if device != "cpu":
            place = "torch-cpu" if tensor.device.type == "cpu" else str(tensor.device)
            return torch().to_dlpack(tensor), place
        array = tensor.numpy()
        # Which tells the runtime that it need not copy.
        array.flags.writeable = False
        return array


class Packer:
    """Converts the items of one node."""

    def __init__(self, uses_torch: bool) -> None:
        self.uses_torch = uses_torch
        self.device = "cpu"
        self.has_torch_results = False

    def unpack_array(self, lent: Any) -> Array:
        if not self.uses_torch:
            return lent
        if isinstance(lent, tuple):
            capsule, dtype = lent
            return cast(torch().from_dlpack(capsule), dtype)
        return torch().from_numpy(lent)

    def unpack(self, form: str, lent: Any) -> Any:
        if form == ARRAY:
            return self.unpack_array(lent)
        if form == TENSOR:
            return Tensor(self.unpack_array(lent["array"]), json.loads(lent["metadata"]))
        if form == TENSOR_SET:
            tensors = [self.unpack(TENSOR, own) for own in lent["tensors"]]
            return TensorSet(tensors, lent["ident"], json.loads(lent["metadata"]))
        return unpack_frame(lent)

    def pack_array(self, value: Any) -> Any:
        if type(value) is np.ndarray and value.flags.c_contiguous and value.dtype.isnative:
            return value
        if hasattr(value, "untyped_storage") or (self.device != "cpu" and is_foreign(value)):
            self.has_torch_results = True
            own = value if hasattr(value, "untyped_storage") else to_torch("its result", value)
            own = own.detach().resolve_conj().resolve_neg()
            return TorchResult(own.float() if own.dtype == torch().bfloat16 else own)
        if not (hasattr(value, "__array__") or is_foreign(value)):
            raise wrong_type(value, "an array or a wcflow.Tensor")
        return np.asarray(to_host("its result", value), order="C")

    def pack_tensor(self, value: Any) -> dict[str, Any]:
        if not isinstance(value, Tensor):
            return {"array": self.pack_array(value), "metadata": None}
        return {"array": self.pack_array(value.array), "metadata": pack_metadata(value.metadata)}

    def pack(self, form: str, value: Any) -> Any:
        if form == FRAME:
            if not isinstance(value, Frame):
                raise wrong_type(value, "a wcflow.Frame")
            return pack_frame(value)
        if form == TENSOR_SET:
            if not isinstance(value, TensorSet):
                raise wrong_type(value, "a wcflow.TensorSet")
            tensors = [self.pack_tensor(own) for own in value.tensors]
            metadata = pack_metadata(value.metadata)
            return {"tensors": tensors, "ident": value.ident, "metadata": metadata}
        return self.pack_tensor(value)

    def settle(self, row: list[Any]) -> list[Any]:
        """Finishes packing a row. Call it once the values that it was packed from are let go."""
        if self.has_torch_results:
            for packed in filter(None, row):
                for tensor in packed.get("tensors", [packed]):
                    if isinstance(tensor.get("array"), TorchResult):
                        tensor["array"] = tensor["array"].pack(self.device)
        return row
