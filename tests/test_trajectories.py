import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lqar.errors import SettingsError
from lqar.features import Trajectories, dense_trajectories
from lqar.features.motion import trajectories
from lqar.types import Features
from lqar.video import render_action

WIDTHS = {"shape": 30, "hog": 96, "hof": 108, "mbhx": 96, "mbhy": 96}


def compare(found, expected):
    """How many of the original's rows were found, and their largest error in any descriptor."""
    rows = found["shape"].to("cpu")
    keys = np.c_[rows.spans[:, 1] - 1, rows.positions[:, [2, 1]], rows.extras["scale"]]
    distances = np.abs(expected[:, None, [0, 1, 2, 6]] - keys).max(2)
    matched = distances.min(1) < 0.05
    values = torch.cat([f.values for f in found.values()], 1).cpu().numpy()[distances.argmin(1)]
    return matched.sum(), np.abs(values - expected[:, 10:])[matched].max()


@pytest.mark.parametrize(
    ("clip", "key", "options"),
    [
        ("boxing40", "dt_A1", {}),
        ("boxing40", "dt_A8", {"scales": 8}),
        ("juggle24", "dt_A1", {}),
        ("clip", "dt_A8", {"scales": 8}),
        ("clip", "dt_A1_N11", {"patch": 11}),
        ("clip", "dt_A1_L8", {"length": 8}),
    ],
)
def test_dense_trajectories_are_the_originals(device, original, clip, key, options):
    expected = original(f"traj_{clip}.npz")[key]
    found = dense_trajectories(torch.tensor(original(f"{clip}.npy"), device=device), **options)
    matched, error = compare(found, expected)
    assert matched >= 0.98 * len(expected)
    assert len(found["hog"]) - matched <= 0.02 * len(expected)
    assert error <= 0.01


@pytest.mark.parametrize("scales", [1, 8])
def test_improved_trajectories_are_the_originals_under_a_still_camera(device, original, scales):
    expected = original("traj_boxing40.npz")[f"idt_A{scales}"]
    frames = torch.tensor(original("boxing40.npy"), device=device)
    matched, _ = compare(dense_trajectories(frames, stabilize=True, scales=scales), expected)
    assert matched >= 0.85 * len(expected)


def test_improved_trajectories_drop_what_the_original_drops_under_a_moving_one(device, original):
    found = dense_trajectories(
        torch.tensor(original("juggle24.npy"), device=device), stabilize=True
    )
    assert 19 <= len(found["hog"]) <= 74
    assert compare(found, original("traj_juggle24.npz")["idt_A1"])[0] >= 19


@pytest.mark.parametrize("seed", range(3))
def test_stabilising_keeps_a_figures_hof_under_a_pan(device, seed):
    def figure_hof(pan, stabilize):
        scene = render_action("wave", frames=20, height=120, width=160, pan=pan, seed=seed)
        rows = dense_trajectories(scene.frames.to(device), stabilize=stabilize)["hof"].to("cpu")
        y, x = rows.extras["points"][:, 0].long().unbind(1)
        return rows.values[scene.mask[rows.spans[:, 0], y, x]].mean(0)

    still = figure_hof((0, 0), False)
    steady, shaky = ((figure_hof((1.5, 0.5), on) - still).norm() for on in (True, False))
    assert steady < 0.5 * shaky


def test_rows_describe_a_known_motion(device):
    frames = render_action("wave", frames=20, height=90, width=120, pan=(1.0, 0), noise=0).frames
    found = dense_trajectories(frames.to(device), scales=2)
    rows = found["shape"].to("cpu")
    assert {name: f.values.shape[1] for name, f in found.items()} == WIDTHS
    assert rows.extras["scale"].unique().tolist() == pytest.approx([1, 2**0.5])
    assert (rows.spans[:, 1] - rows.spans[:, 0] == 16).all()
    assert torch.equal(rows.positions[:, 0], rows.spans[:, 0] + 7.5)
    travel = (rows.extras["points"][:, -1] - rows.extras["points"][:, 0]).median(0).values
    assert travel.tolist() == pytest.approx([0, 15], abs=0.5)
    assert rows.values.median(0).values.tolist() == pytest.approx([1 / 15, 0] * 15, abs=0.005)
    assert (found["hof"].values.view(-1, 9).argmax(1) == 0).float().mean() > 0.9


@settings(max_examples=6)
@given(st.lists(st.integers(1, 49), min_size=1, max_size=8, unique=True), st.booleans())
def test_rows_do_not_depend_on_how_the_clip_is_cut(device, cuts, stabilize):
    frames = render_action("jump", frames=50, seed=1).frames.to(device)
    extractor = Trajectories(stabilize=stabilize, scales=2, length=6, patch=16)
    whole = extractor.run(frames, list(WIDTHS))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trajectories, "_TRACKED_PIXELS", 0)  # so that tracks cross several harvests
        stream = extractor.start(list(WIDTHS), seed=0)
        parts = [part for chunk in frames.tensor_split(sorted(cuts)) for part in stream.push(chunk)]
    assert parts
    parts.append(stream.finish())
    for name, rows in whole.items():
        joined = Features.join([part[name] for part in parts])
        assert len(rows) > 50
        assert torch.equal(joined.spans, rows.spans)
        torch.testing.assert_close(joined.positions, rows.positions, atol=1e-3, rtol=0)
        torch.testing.assert_close(joined.values, rows.values, atol=0.01, rtol=0)


@pytest.mark.parametrize("stabilize", [False, True])
@pytest.mark.parametrize("case", ["one frame", "short", "small", "still", "blank"])
def test_a_clip_without_tracks_gives_no_rows_of_the_right_width(device, case, stabilize):
    frames = render_action("run", frames=20).frames.to(device)
    frames = {
        "one frame": frames[:1],
        "short": frames[:15],
        "small": frames[:, :31],
        "still": frames[:1].expand(20, -1, -1),
        "blank": frames * 0,
    }[case]
    found = dense_trajectories(frames, stabilize=stabilize, scales=8)
    assert {name: f.values.shape for name, f in found.items()} == {
        n: (0, w) for n, w in WIDTHS.items()
    }
    assert found["hog"].extras["points"].shape == (0, 16, 2)


def test_only_the_outputs_asked_for_are_returned():
    frames = render_action("run", frames=16).frames
    some, every = dense_trajectories(frames, outputs=["mbhy"]), dense_trajectories(frames)
    assert list(some) == ["mbhy"]
    assert len(some["mbhy"]) > 0
    assert torch.equal(some["mbhy"].values, every["mbhy"].values)


@pytest.mark.parametrize(
    "wrong", [{"length": 2}, {"scales": 0}, {"patch": 999}, {"outputs": ["sift"]}]
)
def test_impossible_settings_are_refused(wrong):
    with pytest.raises(SettingsError, match=next(iter(wrong))):
        dense_trajectories(torch.zeros(2, 8, 8, dtype=torch.uint8), **wrong)
