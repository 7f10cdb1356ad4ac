"""Compile every kernel for GPUs that need not be present, and print what each needs, as JSON.

It runs as a script because the tests' own process has Triton's interpreter switched on.
"""

import json
import re
import subprocess
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler.compiler import ASTSource, make_backend
from triton.runtime.jit import JITFunction, create_function_from_signature

from lqar.ops.checks import kernel_checks

ARCHITECTURES = (80, 90)


def specialise(kernel, target, args, kwargs):
    """What Triton's launcher would compile for this call."""
    backend = make_backend(target)
    binder = create_function_from_signature(kernel.signature, kernel.params, backend)
    bound, specialisation, options = binder(*args, **kwargs)
    options, *source = kernel._pack_args(backend, kwargs, bound, specialisation, options)
    return ASTSource(kernel, *source), options


def resources(compiled):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        usage = subprocess.check_output(command, text=True)
    return {
        "registers": int(re.search(r"REG:(\d+)", usage)[1]),
        "spilled": int(re.search(r"STACK:(\d+)", usage)[1]),
        "shared": compiled.metadata.shared,
        "tensor_cores": "mma" in compiled.asm["ptx"],
    }


def main():
    variants = {}

    def record(kernel, *args, grid, warmup, **kwargs):
        for architecture in ARCHITECTURES:
            target = GPUTarget("cuda", architecture, 32)
            source, options = specialise(kernel, target, args, dict(kwargs))
            if (key := (source.hash(), architecture)) not in variants:
                compiled = triton.compile(source, target=target, options=options.__dict__)
                about = {"kernel": kernel.__name__, "sm": architecture, "width": width}
                variants[key] = about | resources(compiled)

    JITFunction.run = record
    for height, width in ((37, 53), (32, 64)):
        for check in kernel_checks(height=height, width=width):
            check.results(torch.device("cpu"), kernel=True)
    print(json.dumps(list(variants.values())))


if __name__ == "__main__":
    main()
