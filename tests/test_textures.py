import hashlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from lqar import features
from lqar.errors import DataError, SettingsError
from lqar.features import BSIF, LBP, LPQ, PLANES, bsif_bank, lbp_bank, lpq_bank
from lqar.features.texture.bsif import SHIPPED_SHAPES
from lqar.video import render_action

EXTRACTORS = [LBP(), LBP(radius=1, radius_t=3), LPQ(), LPQ(window=3, window_t=7), BSIF()]
extractors = st.sampled_from(EXTRACTORS)
shapes = st.tuples(st.integers(1, 14), st.integers(1, 20), st.integers(4, 20))


def noise(shape, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(256, shape, dtype=torch.uint8, generator=generator)


@pytest.mark.parametrize("plane", PLANES)
@pytest.mark.parametrize(("name", "radius"), [("9x9_12bit", 4), ("7x7_8bit", 3)])
def test_bsif_codes_are_the_originals(device, shared, original, name, radius, plane):
    bank = bsif_bank(filters=shared / "reference" / "outputs" / f"ICAtextureFilters_{name}.mat")
    interior = tuple(slice(radius, -radius) if axis in plane else slice(None) for axis in "tyx")
    codes = bank.codes(torch.tensor(original("clip.npy"), device=device), plane).cpu().numpy()
    assert (codes == original("bsif.npz")[f"{name}_{plane}_codes"][interior]).mean() >= 0.995


@pytest.mark.parametrize("plane", PLANES)
def test_lpq_codes_are_the_originals(device, original, plane):
    codes = lpq_bank().codes(torch.tensor(original("clip.npy"), device=device), plane)
    assert (codes.cpu().numpy() == original("lpq.npz")[f"w5_decorr1_{plane}_codes"]).mean() >= 0.995


@pytest.mark.parametrize(("plane", "limit"), [("xy", 0.995), ("xt", 0.993), ("yt", 0.995)])
def test_lpq_codes_in_a_window_of_three_are_the_originals(original, plane, limit):
    """On XT, 0.52% of the original's codes hold a bit that is rounding noise."""
    codes = lpq_bank(window=3).codes(original("clip.npy"), plane).numpy()
    assert (codes == original("lpq.npz")[f"w3_decorr1_{plane}_codes"]).mean() >= limit


def test_lpq_with_separate_correlations_is_lpq_top_up_to_the_order_of_bins(original):
    found = features.lpq_top(original("clip.npy"), rho=0.1, rho_t=0.1)[[0, 2, 1]]
    expected = original("lpq.npz")["lpqtop_default"].reshape(3, 256)
    assert np.abs(np.sort(found) - np.sort(expected)).sum(1).max() < 0.01


def test_plain_lpq_is_the_signs_of_the_fourier_transform():
    frames = noise((1, 12, 13))
    windows = np.lib.stride_tricks.sliding_window_view(frames[0].numpy(), (5, 5))
    spectrum = np.fft.fft2(np.fft.ifftshift(windows[..., ::-1, ::-1], axes=(2, 3)))
    picked = spectrum[..., [0, 1, 1, 1], [1, 0, 1, -1]]
    signs = np.stack((picked.real, picked.imag), -1).reshape(8, 9, 8) > 0
    assert np.array_equal(lpq_bank(rho=0).codes(frames, "xy")[0], signs @ (1 << np.arange(8)))


def test_lbp_is_the_originals(device, original):
    clip, expected = torch.tensor(original("clip.npy"), device=device), original("lbptop.npz")
    counts = lbp_bank(sampling="nearest").counts(clip).cpu()
    assert np.array_equal(counts, expected["r2_nearest_counts"])
    distances = np.abs(features.lbp_top(clip).cpu().numpy() - expected["r2_bilinear"]).sum(1)
    assert distances.max() <= 0.003


@pytest.mark.parametrize(("neighbours", "radius"), [(8, 2), (4, 1), (12, 3)])
def test_lbp_is_scikit_images(neighbours, radius):
    from skimage.feature import local_binary_pattern

    frames = noise((1, 60, 70))
    expected = local_binary_pattern(frames[0].numpy(), neighbours, radius)
    codes = lbp_bank(radius=radius, neighbours=neighbours).codes(frames, "xy")[0].numpy()
    assert (codes == expected[radius:-radius, radius:-radius]).mean() > 0.995


@pytest.mark.parametrize("plane", PLANES)
def test_responses_are_exact_even_under_autocast(device, plane):
    frames, bank = noise((11, 12, 13)) // 128 * 255, bsif_bank()
    taps = bank.volume(plane).numpy().astype(np.int64)
    windows = np.lib.stride_tricks.sliding_window_view(frames.numpy(), taps.shape[1:])
    expected = np.einsum("tyxijk,bijk->btyx", windows.astype(np.int64), taps)
    with torch.autocast(device.type, torch.bfloat16):
        responses, codes = (f(frames.to(device), plane).cpu() for f in (bank.responses, bank.codes))
    assert np.array_equal(responses, expected)
    assert np.array_equal(codes, np.tensordot(1 << np.arange(12), expected > 0, 1))
    assert torch.equal(bank.plane_counts(frames, plane), codes.flatten().bincount(minlength=4096))


@given(extractors, shapes, st.integers(0, 255))
def test_a_constant_clip_gives_one_code(device, extractor, shape, level):
    frames = torch.full(shape, level, dtype=torch.uint8, device=device)
    histograms = extractor.bank().histograms(frames)
    assert histograms[:, -1 if isinstance(extractor, LBP) else 0].tolist() == [1, 1, 1]


@given(extractors, shapes, st.lists(st.integers(1, 13), max_size=5, unique=True))
def test_counts_are_the_same_whole_chunked_and_batched(device, extractor, shape, cuts):
    batch = noise((3, *shape))
    expected = extractor.bank().counts(batch[1])
    assert torch.equal(extractor.bank().counts(batch.to(device))[1].cpu(), expected)
    stream = extractor.start(PLANES, seed=0)
    for chunk in batch[1].to(device).tensor_split(sorted(c for c in cuts if c < shape[0])):
        assert not stream.push(chunk)
    assert torch.equal(
        torch.cat([rows.values for rows in stream.finish().values()]).cpu(), expected
    )


@given(extractors, st.integers(1, 200_000))
def test_counts_do_not_depend_on_the_size_of_tiles(extractor, budget):
    frames = noise((45, 23, 12))
    expected = extractor.bank().counts(frames)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lqar.ops.device._CPU_BATCH_BYTES", budget)
        assert torch.equal(extractor.bank().counts(frames), expected)


def test_a_short_clip_repeats_its_ends():
    frames = noise((4, 12, 12))
    extended = frames[[0, 0, 0, 1, 2, 3, 3, 3, 3]]
    assert torch.equal(bsif_bank().counts(frames)[1:], bsif_bank().counts(extended)[1:])


@given(st.integers(0, 999), st.integers(2, 31), st.booleans())
def test_quantised_filters_are_exact_and_close(seed, size, signs_only):
    filters = torch.randn(3, size, size, generator=torch.Generator().manual_seed(seed))
    filters = (filters - filters.mean((1, 2), keepdim=True)).sign() if signs_only else filters
    taps = features.quantise(filters).long().flatten(1)
    assert not taps.sum(1).any()
    assert taps.abs().max() <= 2047
    assert 255 * taps.clamp(min=0).sum(1).max() < 2**24
    for row, source in zip(taps, filters.flatten(1), strict=True):
        assert np.corrcoef(row, source)[0, 1] > 0.9999


def test_the_filters_that_stored_features_depend_on_have_not_changed():
    banks = [lbp_bank(), lpq_bank(), *(bsif_bank(size=s, bits=b) for s, b in SHIPPED_SHAPES)]
    taps = [bank.volume(plane).tolist() for bank in banks for plane in PLANES]
    assert hashlib.sha256(str(taps).encode()).hexdigest()[:16] == "44f00f4edee09eca"


def test_learning_from_the_photographs_repeats_the_shipped_bank():
    learnt, shipped = features.learn_bank(features.photographs()).xy, bsif_bank().xy
    similarity = np.corrcoef(learnt.flatten(1), shipped.flatten(1))[:12, 12:]
    assert np.abs(similarity).max(1).min() > 0.99


def test_the_shipped_bits_are_balanced_and_nearly_independent():
    bank = bsif_bank()
    bits = (
        torch.cat([bank.responses(p, "xy").flatten(1)[:, ::7] for p in features.photographs()], 1)
        > 0
    )
    assert (bits.float().mean(1) - 0.5).abs().max() < 0.05
    assert (bits.float().corrcoef() - torch.eye(12)).abs().max() < 0.25


def test_each_plane_learns_from_its_own_patches():
    # Rough in y and x but very smooth in time, so temporal filters vary mostly across their rows.
    volume = ndimage.gaussian_filter(np.random.default_rng(0).laplace(size=(40, 40, 40)), (6, 1, 1))
    frames = torch.tensor(128 + 30 * volume / volume.std()).clamp(0, 255).to(torch.uint8)
    bank = features.learn_bank([frames[:20], frames[20:]], size=5, bits=3)
    for filters, smooth in ((bank.xy, False), (bank.xt, True), (bank.yt, True)):
        along_time, across = (filters.float().diff(dim=axis).abs().mean() for axis in (2, 1))
        assert bool(along_time < 0.2 * across) == smooth


def test_plain_video_has_nothing_to_learn_from():
    with pytest.raises(DataError, match="too plain"):
        features.learn_bank([torch.zeros(12, 20, 20, dtype=torch.uint8)])


def test_banks_round_trip_and_oulu_files_put_the_first_filter_highest(tmp_path):
    from scipy.io import savemat

    bank, frames = bsif_bank(size=5, bits=6), render_action("box", frames=6).frames
    features.save_bank(bank, tmp_path / "own.safetensors")
    savemat(
        tmp_path / "oulu.mat", {"ICAtextureFilters": bank.xy.flip(0).movedim(0, -1).numpy() / 7}
    )
    for name in ("own.safetensors", "oulu.mat"):
        assert torch.equal(
            features.bsif_top(frames, filters=tmp_path / name), bank.histograms(frames)
        )
    with pytest.raises(SettingsError, match="size 5 and 6 bits"):
        bsif_bank(filters=tmp_path / "oulu.mat", bits=8)
    with pytest.raises(FileExistsError):
        features.save_bank(bank, tmp_path / "own.safetensors")


@pytest.mark.parametrize("name", ["bad.mat", "bad.safetensors", "absent.mat"])
def test_a_bad_filter_file_is_named(tmp_path, name):
    for written in ("bad.mat", "bad.safetensors"):
        (tmp_path / written).write_text("no filters here")
    with pytest.raises(DataError, match=name):
        features.load_bank(tmp_path / name)


@pytest.mark.parametrize(
    ("bank", "settings"),
    [
        (lbp_bank, {"radius": 0}),
        (lbp_bank, {"neighbours": 17}),
        (lbp_bank, {"sampling": "cubic"}),
        (lpq_bank, {"window": 4}),
        (lpq_bank, {"rho": 1}),
        (bsif_bank, {"size": 3, "bits": 12}),
    ],
)
def test_impossible_settings_are_refused(bank, settings):
    with pytest.raises(SettingsError):
        bank(**settings)


@pytest.mark.parametrize(
    "frames", [torch.zeros(9, 9, 9), noise((9, 9)), noise((0, 9, 9)), noise((9, 9, 9, 3))]
)
def test_frames_that_are_not_grey_bytes_are_refused(frames):
    with pytest.raises(DataError, match="grey"):
        features.bsif_top(frames)
