"""Each primitive against SciPy, or against its formula in plain loops."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from lqar import ops
from lqar.errors import SettingsError

seeds = st.integers(0, 2**31 - 1)


def normal(seed, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


@given(seeds, st.integers(1, 40), st.integers(1, 40), st.booleans())
def test_median_is_scipys(device, seed, height, width, ties):
    images = normal(seed, 3, height, width)
    images = images.round() if ties else images
    expected = ndimage.median_filter(images.numpy(), (1, 5, 5), mode="nearest")
    assert np.array_equal(ops.median5(images.to(device)).cpu(), expected)


@given(seeds, st.integers(0, 12), st.integers(0, 12), st.integers(1, 40), st.integers(1, 40))
@pytest.mark.parametrize(("border", "mode"), [("replicate", "nearest"), ("mirror", "mirror")])
def test_separable_filter_is_scipys(device, border, mode, seed, ry, rx, height, width):
    if border == "mirror":
        height, width = height + ry, width + rx
    images = normal(seed, 2, 3, height, width)
    down, across = (tuple((normal(seed + r, 2 * r + 1) / (r + 1)).tolist()) for r in (ry, rx))
    expected = ndimage.correlate1d(images.double().numpy(), down, -2, mode=mode)
    expected = ndimage.correlate1d(expected, across, -1, mode=mode)
    result = ops.separable_filter(images.to(device), down, across, border)
    np.testing.assert_allclose(result.cpu(), expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(120, 160), (42, 57)])
def test_filtering_rounds_an_image_alike_wherever_it_is_in_a_batch(device, shape):
    """Else a frozen frame would seem to move, and flow would depend on how a clip is cut."""
    image, taps = normal(0, 1, *shape).to(device), ops.gaussian(1.5, 7)
    alone = ops.separable_filter(image, taps, taps)
    assert (ops.separable_filter(image.repeat(24, 1, 1), taps, taps) == alone).all()


@given(seeds, st.integers(1, 7), st.integers(1, 3), st.sampled_from([None, 0.4]))
def test_orientation_histograms_follow_the_formula(device, seed, cell, cells, still):
    field = normal(seed, 2, 2, 23, 25)
    corners = [(0, 0, 0), (1, 23 - cell * cells, 25 - cell * cells), (1, 1, 2)]
    expected = np.zeros((3, cells, cells, 8 + (still is not None)))
    for patch, (t, top, left) in enumerate(corners):
        for row, column in np.ndindex(cell * cells, cell * cells):
            x, y = field[t, :, top + row, left + column].tolist()
            votes, length = expected[patch, column // cell, row // cell], math.hypot(x, y)
            below, share = divmod(math.degrees(math.atan2(y, x)) % 360 / 45, 1)
            if still is not None and length <= still:
                votes[8] += 1
            else:
                votes[int(below) % 8] += length * (1 - share)
                votes[(int(below) + 1) % 8] += length * share
    corners = torch.tensor(corners, device=device)
    result = ops.orientation_histograms(field.to(device), corners, cell, cells, still)
    np.testing.assert_allclose(result.cpu(), expected, atol=1e-4)


def track_in_loops(flow, candidates, step, length):
    """Wang's procedure: move the live tracks, retire the finished ones, seed the free cells."""
    height, width = flow.shape[2:]
    live, done = [], {}
    for frame in range(len(flow)):
        held = {(int(p[-1][1]) // step, int(p[-1][0]) // step) for _, p in live}
        for index, (row, column) in enumerate(np.ndindex(candidates.shape[1:])):
            if frame < len(candidates) and candidates[frame, row, column]:
                point = np.float32([column, row]) * step + step // 2
                live += [((frame, index), [point])] if (row, column) not in held else []
        for _, path in live:
            x, y = path[-1]
            path.append(
                path[-1] + flow[frame, :, min(round(y), height - 1), min(round(x), width - 1)]
            )
        live = [(key, p) for key, p in live if 0 < p[-1][0] < width and 0 < p[-1][1] < height]
        done |= {key: np.array(path) for key, path in live if len(path) > length}
        live = [(key, path) for key, path in live if len(path) <= length]
    return done


@given(seeds, st.integers(2, 6), st.integers(2, 5), st.integers(1, 11))
def test_track_follows_the_procedure_across_calls(device, seed, length, step, cut):
    flow = (3 * normal(seed, 12 + length - 1, 2, 21, 27)).round() / 2
    candidates = normal(seed + 1, 12, 21 // step, 27 // step) > -0.5
    expected = track_in_loops(flow.numpy(), candidates.numpy(), step, length)

    flow, candidates, found = flow.to(device), candidates.to(device), {}
    occupied = torch.zeros_like(candidates[:length])
    for start, stop in ((0, cut), (cut, 12)):
        part = flow[start : stop + length - 1]
        points, complete, occupied = ops.track(part, candidates[start:stop], occupied, step)
        found |= {(start + t, c): points[t, c].cpu() for t, c in complete.nonzero().tolist()}
    assert expected
    assert found.keys() == expected.keys()
    assert all(np.array_equal(found[key], expected[key]) for key in expected)


@given(seeds, st.integers(0, 300), st.integers(1, 200))
def test_nearest_words_are_the_nearest(device, seed, count, size):
    rows, words = normal(seed, count, 12), normal(seed + 1, size, 12)
    nearest = ops.nearest_words(rows.to(device), words.to(device)).cpu()
    distances = torch.cdist(rows.double(), words.double())
    np.testing.assert_allclose(distances[range(count), nearest], distances.amin(1), atol=1e-5)


def test_full_precision_overrides_the_callers_switches_and_restores_them(device):
    a = normal(0, 256, 256).to(device)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device.type, torch.bfloat16), ops.full_precision():
            product = a @ a
        assert torch.get_float32_matmul_precision() == "medium"
        assert torch.backends.cudnn.enabled
    finally:
        torch.set_float32_matmul_precision("highest")
    np.testing.assert_allclose(product.cpu(), (a.double() @ a.double()).cpu(), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "message"),
    [("cuda:99", "not present"), ("gpu", "unknown device"), ("meta", "unknown")],
)
def test_an_absent_device_is_an_error(name, message):
    with pytest.raises(SettingsError, match=message):
        ops.resolve_device(name)
