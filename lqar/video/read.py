"""Reading a video file as grey frames, whole or in chunks."""

import math
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from av.video.reformatter import VideoReformatter
from torch import Tensor

from lqar.errors import SettingsError
from lqar.ops import resolve_device
from lqar.types import Device, Span, Video
from lqar.video.decode import Timed, open_decoder
from lqar.video.picture import upright, write_grey

_CHUNK_PIXELS = 1 << 23
_BATCH_PIXELS = 1 << 17  # converted at once: enough to hide Python, and still in the cache


def read_video(
    path: str | PathLike[str], *, span: Span | None = None, device: Device = None
) -> Video:
    """The whole video, or `span` of it, as upright full-range grey: uint8 `[T, H, W]`, T >= 1.

    Raises `VideoError` if the file cannot be read, or has no frame in the span.
    """
    chunks = list(read_chunks(path, span=span, device=device))
    if len(chunks) == 1:
        return chunks[0]
    frames = torch.cat([chunk.frames for chunk in chunks])
    return Video(frames, torch.cat([chunk.times_s for chunk in chunks]), chunks[0].fps)


def read_chunks(
    path: str | PathLike[str],
    *,
    span: Span | None = None,
    chunk_pixels: int = _CHUNK_PIXELS,
    device: Device = "cpu",
) -> Iterator[Video]:
    """What `read_video` gives, in consecutive chunks, so that any length takes bounded memory.

    Each chunk but the last has as many frames as fit in `chunk_pixels`, and at least one.
    """
    device = resolve_device(device)
    span = _checked(span or Span())
    scaler = VideoReformatter()
    with (
        open_decoder(Path(path).absolute(), span) as decoder,
        closing(decoder.select(span)) as selected,
    ):
        size = (decoder.first.height, decoder.first.width)
        length = max(1, chunk_pixels // math.prod(size))
        while True:
            frames, times_s = _stack(islice(selected, length), size, scaler)
            if not len(frames):
                return
            yield Video(upright(frames.to(device), decoder.display), times_s, decoder.fps)


def _stack(
    timed: Iterator[Timed], size: tuple[int, int], scaler: VideoReformatter
) -> tuple[Tensor, Tensor]:
    """Grey frames `[T, H, W]` and their times `[T]`."""
    # Headers miscount frames, so take room for a usual chunk and resize it in place.
    frames = np.empty((max(1, _CHUNK_PIXELS // math.prod(size)), *size), np.uint8)
    times_s: list[float] = []
    while batch := list(islice(timed, max(1, _BATCH_PIXELS // math.prod(size)))):
        start = len(times_s)
        times_s += [time_s for _, time_s in batch]
        if len(times_s) > len(frames):
            frames.resize((2 * len(frames), *size), refcheck=False)
        write_grey([frame for frame, _ in batch], frames[start:], scaler)
    frames.resize((len(times_s), *size), refcheck=False)
    return torch.from_numpy(frames), torch.tensor(times_s, dtype=torch.float64)


def _checked(span: Span) -> Span:
    if span.unit not in ("seconds", "frames"):
        raise SettingsError(f"{span}: the unit must be seconds or frames")
    if not 0 <= span.start < (math.inf if span.end is None else span.end):
        raise SettingsError(f"{span}: the start must be 0 or more, and before the end")
    return span
