"""Fused Triton kernels. Each has a torch definition of the same name in `lqar.ops`."""
