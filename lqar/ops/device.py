"""Choosing a device, sizing work for it, and keeping its float32 arithmetic honest."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from lqar.errors import SettingsError
from lqar.types import Device

_CPU_BATCH_BYTES = 24 << 20  # about one core's share of a last-level cache


def resolve_device(device: Device = None) -> torch.device:
    """The device that `device` names, which must be present. None prefers CUDA."""
    if device is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        chosen = torch.device(device)
    except RuntimeError:
        chosen = None
    if chosen is None or chosen.type not in ("cpu", "cuda"):
        raise SettingsError(f"unknown device '{device}': use cpu, cuda or cuda:N")
    if chosen.type == "cuda" and (chosen.index or 0) >= (found := torch.cuda.device_count()):
        raise SettingsError(f"device '{device}' is not present: torch sees {found} CUDA devices")
    return chosen


def batch_size(device: torch.device, item_bytes: int) -> int:
    """How many items of `item_bytes` working memory each to process at once; at least 1.

    A batch fits the cache on a CPU, and a quarter of the free memory, up to 8 GiB, on a GPU.
    """
    budget = _CPU_BATCH_BYTES
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        budget = min((torch.cuda.mem_get_info(device)[0] + cached) // 4, 8 << 30)
    return max(1, budget // max(1, item_bytes))


@contextmanager
def full_precision() -> Iterator[None]:
    """Keep products in float32, whatever autocast or TF32 settings the caller has made.

    Also usable as a decorator, `@full_precision()`.
    """
    backends = (
        torch.backends.cuda.matmul,
        torch.backends.mkldnn.matmul,
        torch.backends.mkldnn.conv,
    )
    before = [backend.fp32_precision for backend in backends]
    reduced = [pair for pair in zip(backends, before, strict=True) if pair[1] in ("tf32", "bf16")]
    for backend, _ in reduced:
        backend.fp32_precision = "ieee"
    try:
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            yield
    finally:
        for backend, precision in reduced:
            backend.fp32_precision = precision
