"""Learn every shipped BSIF bank again, into the file named on the command line.

Stored models and features depend on the shipped taps, so replacing them needs a new format version.
"""

import sys

from safetensors.torch import save_file

from lqar.features import learn_bank, photographs
from lqar.features.texture.bsif import SHIPPED_SHAPES

pictures = photographs()
banks = {
    f"{size}x{size}_{bits}bit": learn_bank(pictures, size=size, bits=bits).xy.contiguous()
    for size, bits in SHIPPED_SHAPES
}
save_file(banks, sys.argv[1])
