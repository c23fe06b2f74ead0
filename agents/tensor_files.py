"""Files that are written atomically and that show damage. Nothing here unpickles."""

import hashlib
import json
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from privgym.core.errors import StorageError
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
    """Read what `save` wrote."""
    if path.is_dir():
        raise StorageError(f"{path} is a folder, and a safetensors file was expected")
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            metadata = file.metadata() or {}
        intact = _checksum(tensors, metadata.get("record", "")) == metadata.get("sha256")
    except (OSError, TypeError, safetensors.SafetensorError) as error:
        raise StorageError(f"{path} is damaged or missing: {error}") from error
    if not intact:
        raise StorageError(f"{path} is damaged: its content does not match its checksum")
    return tensors, json.loads(metadata["record"])


def training_state(network: torch.nn.Module, optimizer: torch.optim.Optimizer | None, owner: str) -> Tensors:
    """A network's weights and its optimiser's moments, under names that start with `owner`."""
    moments = optimizer.state_dict()["state"] if optimizer else {}
    return {f"{owner}/weights/{name}": tensor for name, tensor in network.state_dict().items()} | {
        f"{owner}/moments/{index}/{name}": tensor
        for index in moments
        for name, tensor in moments[index].items()
    }


def restore_training(
    network: torch.nn.Module, optimizer: torch.optim.Optimizer | None, owner: str, tensors: Tensors
) -> None:
    """The reverse of `training_state`."""
    network.load_state_dict({name: tensors[f"{owner}/weights/{name}"] for name in network.state_dict()})
    moments: dict[int, Tensors] = {}
    for name, tensor in tensors.items():
        if name.startswith(f"{owner}/moments/"):
            index, moment = name.split("/")[2:]
            moments.setdefault(int(index), {})[moment] = tensor
    if optimizer:
        optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
