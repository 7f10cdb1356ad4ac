"""The χ² map against scikit-learn and against the kernel that it approximates."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from sklearn.kernel_approximation import AdditiveChi2Sampler

from lqar.classify import chi2, chi2_map
from lqar.errors import DataError, SettingsError

# The largest error of one bin's term as a share of (x + y) / 2, as stated in docs/classifier.md.
STATED_ERROR = {0: 0.2, 1: 0.1015, 2: 0.05}


def sparse_histograms(rows, bins):
    counts = np.random.default_rng(0).geometric(0.4, (rows, bins)) - 1
    return torch.from_numpy(counts / counts.sum(axis=1, keepdims=True)).float()


def exact_terms(x, y):
    return torch.nan_to_num(2 * x.double() * y.double() / (x.double() + y.double()))


@pytest.mark.parametrize("order", [0, 1, 2])
def test_equals_scikit_learn(device, order):
    x = sparse_histograms(20, 301)
    expected = AdditiveChi2Sampler(sample_steps=order + 1).fit_transform(x.double().numpy())
    np.testing.assert_allclose(chi2_map(x.to(device), order=order).cpu(), expected, atol=2e-7)


@given(arrays(np.float32, array_shapes(min_dims=2, max_dims=2), elements=st.floats(0, 1, width=32)))
def test_equals_scikit_learn_on_any_values(device, x):
    mapped = chi2_map(torch.from_numpy(x).to(device)).cpu().numpy()
    expected = AdditiveChi2Sampler().fit_transform(x.astype(np.float64))
    np.testing.assert_allclose(mapped, expected, atol=3e-7)
    assert (mapped[np.tile(x == 0, 3)] == 0).all()


@pytest.mark.parametrize("order", [0, 1, 2])
def test_error_of_one_bin_is_as_stated(device, order):
    # The kernel and the map are both homogeneous, so only the ratio of x to y matters.
    x = torch.logspace(0, -12, 4001, device=device)[:, None]
    mapped = chi2_map(x, order=order)
    error = (mapped @ mapped[:1].T - exact_terms(x, x[0])).abs() / ((x + x[0]) / 2)
    assert error.max().item() == pytest.approx(STATED_ERROR[order], abs=5e-5)


@pytest.mark.parametrize("order", [0, 1, 2])
def test_kernel_of_histograms_is_within_the_stated_error(device, order):
    x = sparse_histograms(30, 500).to(device)
    mapped = chi2_map(x, order=order).double()
    exact = exact_terms(x[:, None], x[None]).sum(dim=2)
    assert (mapped @ mapped.T - exact).abs().max() <= STATED_ERROR[order] + 5e-5


def test_writes_blocks_into_columns_of_a_wider_matrix(device, monkeypatch):
    x = sparse_histograms(11, 40).to(device)[:, 3:20]
    before, expected = x.clone(), chi2_map(x.contiguous())
    monkeypatch.setattr(chi2, "block_length", lambda *_: 4)
    wide = torch.full((11, 60), torch.nan, device=device)
    out = wide[:, 5:56]
    assert chi2_map(x, out=out) is out
    torch.testing.assert_close(out, expected, rtol=0, atol=1e-7)
    assert wide[:, :5].isnan().all()
    assert wide[:, 56:].isnan().all()
    assert torch.equal(x, before)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.float16, torch.float64])
def test_other_types_map_to_float32(device, dtype):
    x = torch.tensor([[0.0, 1, 200]], device=device)
    assert torch.equal(chi2_map(x.to(dtype)), chi2_map(x))


def test_no_rows(device):
    assert chi2_map(torch.empty(0, 7, device=device)).shape == (0, 21)


@pytest.mark.parametrize("value", [-1e-9, torch.nan, torch.inf, -torch.inf])
def test_rejects_what_is_not_a_histogram(device, value):
    x = torch.ones(3, 4, device=device)
    x[2, 1] = value
    with pytest.raises(DataError, match="finite, non-negative"):
        chi2_map(x)


def test_rejects_bad_shapes_and_orders():
    with pytest.raises(DataError, match=r"not shape \[4\]"):
        chi2_map(torch.ones(4))
    with pytest.raises(DataError, match=r"out must be float32 \[2, 12\]"):
        chi2_map(torch.ones(2, 4), out=torch.empty(2, 4))
    with pytest.raises(SettingsError, match="not 3"):
        chi2_map(torch.ones(2, 4), order=3)
