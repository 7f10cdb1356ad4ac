"""Tensor primitives."""

from lqar.ops.device import batch_size, full_precision, resolve_device

__all__ = ["batch_size", "full_precision", "resolve_device"]
