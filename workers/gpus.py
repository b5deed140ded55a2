"""The GPUs that CUDA would give this process, as NVML describes them. No CUDA context is made."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pynvml

BFLOAT16_CAPABILITY = (8, 0)
# NVML and nvidia-smi number cards in this order. Left alone, CUDA would put the fastest first.
NVML_ORDER = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


@dataclass(frozen=True)
class Gpu:
    name: str
    has_bfloat16: bool
    free: int | None  # bytes, unless the card does not tell


def visible_gpus() -> list[Gpu]:
    """List the GPUs that CUDA_VISIBLE_DEVICES leaves. A broken driver raises pynvml.NVMLError."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed in ("", "-1"):
        return []
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError_LibraryNotFound:
        return []
    try:
        return [_describe(handle) for handle in _handles(listed)]
    finally:
        pynvml.nvmlShutdown()


def _handles(listed: str | None) -> list[Any]:
    """As in CUDA, the list ends at its first entry that names no card, and a repeated entry hides all cards."""
    cards = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
    if listed is None:
        return cards
    found = {}
    for entry in map(str.strip, listed.split(",")):
        if entry in found:
            return []
        handle = _handle(entry, cards)
        if handle is None:
            break
        found[entry] = handle
    return list(found.values())


def _handle(entry: str, cards: list[Any]) -> Any:
    if entry.isdecimal():
        return cards[int(entry)] if int(entry) < len(cards) else None
    if entry.startswith("MIG-"):
        return _if_known(pynvml.nvmlDeviceGetHandleByUUID, entry)
    if entry.startswith("GPU-"):
        matches = [card for card in cards if pynvml.nvmlDeviceGetUUID(card).startswith(entry)]
        return matches[0] if len(matches) == 1 else None
    return None


def _describe(handle: Any) -> Gpu:
    is_slice = _if_known(pynvml.nvmlDeviceIsMigDeviceHandle, handle)
    card = pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(handle) if is_slice else handle
    capability = _if_known(pynvml.nvmlDeviceGetCudaComputeCapability, card)
    memory = _if_known(pynvml.nvmlDeviceGetMemoryInfo, handle)
    return Gpu(
        name=pynvml.nvmlDeviceGetName(handle),
        has_bfloat16=capability is not None and tuple(capability) >= BFLOAT16_CAPABILITY,
        free=memory.free if memory else None,
    )


def _if_known(query: Callable[[Any], Any], subject: Any) -> Any:
    """Return None where nvidia-smi would print [N/A]."""
    try:
        return query(subject)
    except (pynvml.NVMLError_NotSupported, pynvml.NVMLError_NoPermission, pynvml.NVMLError_NotFound):
        return None
