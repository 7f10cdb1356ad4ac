"""Binarised statistical image features (Kannala and Rahtu 2012): banks, and their files."""

from functools import cache
from os import PathLike
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from lqar.errors import DataError, SettingsError
from lqar.features.texture.bank import PLANES, FilterBank, quantise

SHIPPED = Path(__file__).with_name("bsif.safetensors")
SHIPPED_SHAPES = [
    (size, bits) for size in range(3, 18, 2) for bits in range(5, 13) if bits < size * size
]


def bsif_bank(
    *, size: int | None = None, bits: int | None = None, filters: str | PathLike[str] | None = None
) -> FilterBank:
    """A shipped bank, learnt from photographs, or the bank in a file.

    Args:
        size: the filters' side, odd and from 3 to 17. The default is 9.
        bits: the number of filters, from 5 to 12 (to 8 at size 3). The default is 12.
        filters: a file from `save_bank`, or one of the University of Oulu's .mat files. It
            decides the size and the bits.
    """
    if filters is None:
        return _shipped(9 if size is None else size, 12 if bits is None else bits)
    return check_shape(load_bank(filters), size, bits)


def check_shape(bank: FilterBank, size: int | None, bits: int | None) -> FilterBank:
    """`bank`, unless a size or a bit count that it does not have was asked for as well."""
    if size not in (None, bank.xy.shape[1]) or bits not in (None, bank.bits):
        raise SettingsError(
            f"the given filters have size {bank.xy.shape[1]} and {bank.bits} bits: "
            "leave size and bits unset to use them"
        )
    return bank


@cache
def _shipped(size: int, bits: int) -> FilterBank:
    if (size, bits) not in SHIPPED_SHAPES:
        raise SettingsError(
            f"no BSIF bank of size {size} with {bits} bits is shipped: sizes are odd, from 3 to "
            "17, with 5 to 12 bits (to 8 at size 3). `lqar learn-filters` makes others"
        )
    filters = load_file(SHIPPED)[f"{size}x{size}_{bits}bit"]
    return FilterBank(filters, filters, filters)


def load_bank(path: str | PathLike[str]) -> FilterBank:
    """Read a file from `save_bank`, or one of the University of Oulu's .mat files."""
    try:
        if Path(path).suffix.lower() == ".mat":
            return _load_oulu(path)
        planes = load_file(path)
        return FilterBank(*(planes[plane] for plane in PLANES))
    except KeyError as error:
        raise DataError(f"{path}: is not a filter bank: it has no {error}") from error
    except (OSError, ValueError, SafetensorError) as error:
        raise DataError(f"{path}: cannot be read as a filter bank: {error}") from error


def save_bank(bank: FilterBank, path: str | PathLike[str]) -> None:
    """Write a BSIF bank to a new safetensors file."""
    planes = {str(plane): getattr(bank, plane).contiguous().clone() for plane in PLANES}
    with Path(path).open("xb") as file:
        file.write(save(planes))


def _load_oulu(path: str | PathLike[str]) -> FilterBank:
    from scipy.io.matlab import MatReadError, loadmat

    try:
        stored = loadmat(path)["ICAtextureFilters"]
    except (MatReadError, NotImplementedError) as error:
        raise ValueError(error) from error
    # Stored as [row, column, filter], with the first filter as the highest bit.
    filters = quantise(torch.from_numpy(stored).movedim(-1, 0).flip(0))
    return FilterBank(filters, filters, filters)
