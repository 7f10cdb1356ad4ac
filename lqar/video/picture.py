"""From a decoded frame to upright, full-range grey pixels."""

import re
from functools import cache

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter
from numpy.typing import NDArray
from torch import Tensor

_PLANAR = re.compile(r"(?:yuv[aj]?4\d\dp|gray|nv\d\d)(?:(9|1[0246])le)?")
_EXACT_SCALING = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.BITEXACT


def write_grey(frame: av.VideoFrame, out: NDArray[np.uint8], scaler: VideoReformatter) -> None:
    """Write the frame's luma, from 0 to 255 and scaled to fit, into `out` `[H, W]`."""
    height, width = out.shape
    bits = _luma_bits(frame.format.name)
    if bits is None or (frame.height, frame.width) != out.shape:
        grey = scaler.reformat(
            frame,
            width,
            height,
            "gray",
            dst_colorspace=Colorspace.ITU601 if bits is None else None,
            dst_color_range=ColorRange.JPEG,
            interpolation=_EXACT_SCALING,
            threads=1,
        )
        out[:] = _luma(grey, 8)
    # Nearly all video takes the paths below. They are faster than swscale, the same on every
    # processor, and do not dither, which would put texture into flat patches.
    elif _is_limited_range(frame):
        _stretch(_luma(frame, bits), 16 << (bits - 8), 235 << (bits - 8), out)
    elif bits > 8:
        _stretch(_luma(frame, bits), 0, (1 << bits) - 1, out)
    else:
        out[:] = _luma(frame, bits)


def upright(frames: Tensor, like: av.VideoFrame) -> Tensor:
    """Turn and flip `frames` `[T, H, W]` as the display matrix of `like` asks, to 90 degrees."""
    matrix = like.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return frames
    # The stored pixel (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        frames, a, d = frames.transpose(1, 2), c, b
    return frames.flip([axis for axis, sign in ((1, d), (2, a)) if sign < 0]).contiguous()


@cache
def _luma_bits(pixel_format: str) -> int | None:
    """The bits in a sample, for a format whose first plane is luma alone."""
    match = _PLANAR.fullmatch(pixel_format)
    return int(match[1] or 8) if match else None


def _is_limited_range(frame: av.VideoFrame) -> bool:
    if frame.color_range == ColorRange.UNSPECIFIED:
        return not frame.format.name.startswith(("yuvj", "gray"))
    return frame.color_range == ColorRange.MPEG


def _luma(frame: av.VideoFrame, bits: int) -> NDArray[np.uint8 | np.uint16]:
    """A view `[H, W]` of the first plane."""
    plane = frame.planes[0]
    rows = np.frombuffer(plane, np.uint8 if bits == 8 else "<u2").reshape(plane.height, -1)
    return rows[:: -1 if plane.line_size < 0 else 1, : plane.width]


def _stretch(
    luma: NDArray[np.uint8 | np.uint16], black: int, white: int, out: NDArray[np.uint8]
) -> None:
    """`round(255 (luma - black) / (white - black))`, clipped. Integers beat a look-up table."""
    kind = np.uint16 if luma.itemsize == 1 else np.uint32
    wide = luma.astype(kind)
    wide.clip(kind(black), kind(white), out=wide)
    wide -= black
    wide *= 255
    wide += (white - black) // 2
    wide //= white - black
    out[:] = wide
