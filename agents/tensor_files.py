"""Safetensors files with a JSON record and a checksum. They are written atomically, and hold no pickle."""

import hashlib
import json
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError

from privgym.core.errors import StorageError, reporting
from privgym.core.files import write_atomically

Tensors = dict[str, torch.Tensor]


def _checksum(tensors: Tensors, record: str) -> str:
    digest = hashlib.sha256(record.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode() + tensor.numpy().tobytes())
    return digest.hexdigest()


def save(path: Path, tensors: Tensors, record: dict[str, Any]) -> None:
    """Write tensors and a JSON record as one safetensors file, with a checksum of both."""
    tensors = {name: tensor.detach().cpu().clone() for name, tensor in tensors.items()}
    text = json.dumps(record)
    write_atomically(
        path, safetensors.torch.save(tensors, {"record": text, "sha256": _checksum(tensors, text)})
    )


def load(path: Path) -> tuple[Tensors, dict[str, Any]]:
    """The tensors and the record that `save` wrote.

    Raises:
        StorageError: if the file is missing, unreadable, or does not match its checksum.
    """
    if path.is_dir():
        raise StorageError(f"{path} is a folder, and a safetensors file was expected")
    with reporting(StorageError, f"{path} is damaged or missing", OSError, TypeError, SafetensorError):
        with safetensors.safe_open(path, framework="pt") as file:
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            metadata = file.metadata() or {}
        intact = _checksum(tensors, metadata.get("record", "")) == metadata.get("sha256")
    if not intact:
        raise StorageError(f"{path} is damaged: its content does not match its checksum")
    return tensors, json.loads(metadata["record"])


def training_state(network: torch.nn.Module, optimizer: torch.optim.Optimizer | None, owner: str) -> Tensors:
    """A network's weights and its optimiser's moments, as tensors that one file can hold.

    They are named "OWNER/weights/NAME" and "OWNER/moments/INDEX/NAME", where INDEX is a parameter's number.
    The `owner` keeps a learner and its adversary apart in one checkpoint.
    """
    tensors = {f"{owner}/weights/{name}": tensor for name, tensor in network.state_dict().items()}
    if optimizer:
        for index, moments in optimizer.state_dict()["state"].items():
            tensors |= {f"{owner}/moments/{index}/{name}": tensor for name, tensor in moments.items()}
    return tensors


def restore_training(
    network: torch.nn.Module, optimizer: torch.optim.Optimizer | None, owner: str, tensors: Tensors
) -> None:
    """Load what `training_state` gave into a network and its optimiser."""
    network.load_state_dict({name: tensors[f"{owner}/weights/{name}"] for name in network.state_dict()})
    moments: dict[int, Tensors] = {}
    for name, tensor in tensors.items():
        if name.startswith(f"{owner}/moments/"):
            index, moment = name.split("/")[2:]
            moments.setdefault(int(index), {})[moment] = tensor
    if optimizer:
        optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
