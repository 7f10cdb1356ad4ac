"""Writing grey frames as H.264."""

import math
from fractions import Fraction
from os import PathLike
from pathlib import Path

import av
import torch
from av.video.reformatter import ColorRange
from torch import Tensor

from lqar.errors import DataError, SettingsError, VideoError

_CONTAINERS = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska", ".avi": "avi"}


def write_video(
    path: str | PathLike[str], frames: Tensor, *, fps: float = 25.0, crf: int = 23
) -> None:
    """Encode uint8 `[T, H, W]` with x264. The same frames give the same bytes.

    `crf` runs from 0, which is lossless, to 51. The suffix of `path` picks the container.
    """
    path = Path(path).absolute()
    if frames.dtype != torch.uint8 or frames.ndim != 3 or not frames.numel():
        found = f"{frames.dtype} {list(frames.shape)}"
        raise DataError(f"{path}: frames must be uint8 [T, H, W] and not empty, not {found}")
    if not 0 <= crf <= 51:
        raise SettingsError(f"crf must be from 0 to 51, not {crf}")
    if not 0.001 <= fps < math.inf:
        raise SettingsError(f"fps must be at least 0.001, not {fps}")
    if path.suffix.lower() not in _CONTAINERS:
        raise SettingsError(f"{path}: the name must end in one of {', '.join(_CONTAINERS)}")
    try:
        _encode(path, frames.cpu(), Fraction(fps).limit_denominator(1001), crf)
    except (OSError, av.FFmpegError) as error:
        raise VideoError(f"{path}: cannot be written: {error.strerror}") from error


def _encode(path: Path, frames: Tensor, rate: Fraction, crf: int) -> None:
    _, height, width = frames.shape
    # Every player shows 4:2:0, but it cannot hold an odd size.
    pixel_format = "yuv444p" if height % 2 or width % 2 else "yuv420p"
    kind = _CONTAINERS[path.suffix.lower()]
    with (
        path.open("wb") as file,
        av.open(file, "w", kind, container_options={"fflags": "+bitexact"}) as container,
    ):
        # x264's output depends on its number of threads.
        stream = container.add_stream("libx264", rate, {"crf": str(crf), "threads": "1"})
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = width, height, pixel_format
        encoder.color_range = ColorRange.JPEG  # keeps all 256 levels
        for index, grey in enumerate(frames):
            frame = av.VideoFrame(width, height, pixel_format)
            frame.pts, frame.color_range = index, ColorRange.JPEG
            planes = [torch.frombuffer(plane, dtype=torch.uint8) for plane in frame.planes]
            for plane in planes:
                plane.fill_(128)
            planes[0].view(height, -1)[:, :width] = grey
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
