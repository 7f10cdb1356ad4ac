"""The synthetic actions."""

from itertools import combinations

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lqar.errors import SettingsError
from lqar.video import ACTIONS, render_action

actions, seeds = st.sampled_from(ACTIONS), st.integers(0, 1 << 32)


@given(actions, seeds, st.tuples(st.integers(1, 5), st.integers(1, 40), st.integers(1, 40)))
def test_any_size_is_repeatable(action, seed, shape):
    size = dict(zip(("frames", "height", "width"), shape, strict=True))
    clip = render_action(action, seed=seed, **size)
    assert clip.frames.shape == clip.mask.shape == shape
    assert (clip.frames.dtype, clip.mask.dtype) == (torch.uint8, torch.bool)
    assert torch.equal(clip.frames, render_action(action, seed=seed, **size).frames)


@given(actions, seeds)
def test_the_figure_is_in_view_and_stands_out(action, seed):
    clip = render_action(action, seed=seed)
    area = clip.mask.sum((1, 2))
    assert area.min() > 150
    assert area.max() < 700
    frames = clip.frames.float()
    assert abs(frames[clip.mask].mean() - frames[~clip.mask].mean()) > 40


def test_the_background_depends_on_the_seed_and_not_on_the_action():
    clips = [render_action(action, seed=3) for action in ACTIONS]
    for a, b in combinations(clips, 2):
        near = torch.max_pool2d((a.mask | b.mask).float(), 5, 1, 2).bool()
        assert torch.equal(a.frames[~near], b.frames[~near])
        assert (a.mask ^ b.mask).sum() > 0.4 * a.mask.sum()
    other = render_action(ACTIONS[0], seed=4)
    assert (other.frames.float() - clips[0].frames).abs().mean() > 10


@pytest.mark.parametrize("action", ACTIONS)
def test_opencv_sees_moving_limbs_on_a_still_background_full_of_corners(action):
    clip = render_action(action)
    frames, mask = clip.frames.numpy(), clip.mask.numpy()
    flow = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    flow.setFinestScale(0)
    speeds = np.stack([np.hypot(*flow.calc(*frames[t : t + 2], None).T).T for t in range(31)])
    assert np.quantile(speeds[mask[:-1]], 0.9) > 1
    assert np.median(speeds[~mask[:-1]]) < 0.2
    assert len(cv2.goodFeaturesToTrack(frames[0], 0, 0.02, 4, mask=np.uint8(~mask[0]))) > 60


@given(actions, seeds, st.integers(-20, 20), st.integers(-20, 20))
def test_a_pan_shifts_the_same_scene(action, seed, dx, dy):
    still = render_action(action, frames=5, seed=seed, noise=0)
    panned = render_action(action, frames=5, seed=seed, noise=0, pan=(dx / 4, dy / 4))
    overlap = np.s_[max(dy, 0) : 60 + min(dy, 0), max(dx, 0) : 80 + min(dx, 0)]
    expected = still.frames[4].roll((dy, dx), (0, 1)).int()
    assert (panned.frames[4] - expected)[overlap].abs().max() <= 1  # rounding
    assert torch.equal(panned.mask[4][overlap], still.mask[4].roll((dy, dx), (0, 1))[overlap])


def test_opencv_measures_a_sub_pixel_pan():
    clip = render_action("wave", frames=2, height=120, width=160, pan=(0.3, -0.6), noise=0)
    before, after = np.float32(clip.frames[:, :, :30].numpy())  # left of the figure
    _, warp = cv2.findTransformECC(before, after, np.eye(2, 3, dtype="f"), cv2.MOTION_TRANSLATION)
    assert warp[:, 2] == pytest.approx([0.3, -0.6], abs=0.03)


def test_a_fast_pan_never_meets_the_same_background():
    frames = render_action("wave", frames=60, pan=(20, 0), noise=0).frames.numpy()
    assert np.array_equal(frames[59, :, 20:], frames[58, :, :60])
    strip = np.hstack(frames[:7:-4])
    likeness = cv2.matchTemplate(strip[:, 80:], strip[:, :80], cv2.TM_CCOEFF_NORMED)
    assert likeness.max() < 0.6


def test_noise_is_in_grey_levels():
    clean, noisy = (render_action("box", noise=noise).frames.float() for noise in (0, 5))
    assert (noisy - clean).std() == pytest.approx(5, abs=0.1)


def test_bad_settings():
    with pytest.raises(SettingsError, match="choose from walk"):
        render_action("dance")
    with pytest.raises(SettingsError, match="0 frames"):
        render_action("walk", frames=0)
