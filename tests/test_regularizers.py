from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import entropy

from divlib import regularizers as R


def plain_logdet(rows):
    unit = np.array([row / np.linalg.norm(row) for row in rows])
    return np.linalg.slogdet(unit @ unit.T + 1e-6 * np.eye(len(rows)))[1]


def plain_chi2(probs):
    return np.log(1e-6 + np.mean([((p - q) ** 2 / (p + q)).sum() / 2 for p, q in combinations(probs, 2)]))


def plain_adp(z, y, spread=plain_logdet, non_true=False):
    probs = softmax(z, axis=1)
    wrong = np.delete(probs, y, axis=1)
    wrong /= wrong.sum(1, keepdims=True)
    return 0.125 * entropy((wrong if non_true else probs).mean(0)) + 0.5 * spread(wrong)


def plain_negative_correlation(z, y):
    """Equation 2 as the paper prints it, summed over members."""
    off = softmax(z, axis=1) - softmax(z, axis=1).mean(0)
    return -sum(off[i] @ off[j] for i in range(len(z)) for j in range(len(z)) if i != j)


# Each regularizer, and a slow version of it for one image's (members, classes) logits.
CASES = {
    "sd": (lambda z, y: R.sample_diversity(z), lambda z, y: plain_logdet(z)),
    "adp": (R.adp, plain_adp),
    "adp, eq. 3": (lambda z, y: R.adp(z, y, entropy="non_true"), lambda z, y: plain_adp(z, y, non_true=True)),
    "adp_chi2": (lambda z, y: R.adp(z, y, diversity="chi2"), lambda z, y: plain_adp(z, y, plain_chi2)),
    "nc": (lambda z, y: R.negative_correlation(z), plain_negative_correlation),
    "chi2": (lambda z, y: R.chi2(z), lambda z, y: plain_chi2(softmax(z, axis=1))),
}
EVERY = {name: fast for name, (fast, _) in CASES.items()} | {
    "weight_cos": lambda z, y: R.weight_cos(z.flatten(1)),
    "fdl": lambda z, y: R.feature_difference([z]),
}


def draw(seed, members=4, batch=3, classes=7):
    random = np.random.default_rng(seed)
    return 2 * random.normal(size=(members, batch, classes)), random.integers(classes, size=batch)


@pytest.mark.parametrize("name", CASES)
@given(seed=st.integers(0, 999), members=st.integers(2, 6), batch=st.integers(1, 4), spare=st.integers(1, 5))
def test_equals_the_plain_version(name, seed, members, batch, spare):
    (fast, slow), (z, y) = CASES[name], draw(seed, members, batch, members + spare)
    expected = np.mean([slow(z[:, i], y[i]) for i in range(batch)])
    assert fast(torch.tensor(z), torch.tensor(y)).item() == pytest.approx(expected, abs=1e-8)


@given(seed=st.integers(0, 999), members=st.integers(2, 5))
def test_weight_cos_and_feature_difference_equal_the_plain_versions(seed, members):
    layers = [draw(seed, members)[0], draw(seed + 1, members, 3, 2)[0]]
    expected = np.mean([np.mean([((a - b) ** 2).mean() for a, b in combinations(layer, 2)]) for layer in layers])
    assert R.feature_difference([torch.tensor(x) for x in layers]).item() == pytest.approx(expected)
    weights = layers[0].reshape(members, -1)
    assert R.weight_cos(torch.tensor(weights)).item() == pytest.approx(plain_logdet(weights))


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.parametrize("members", [2, 3])
def test_gradient_matches_finite_differences(name, members):
    z, y = map(torch.tensor, draw(0, members, 2, 5))
    assert torch.autograd.gradcheck(lambda z: EVERY[name](z, y), z.requires_grad_())


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", ["identical", "zero", "saturated", "identical and saturated"])
def test_stays_finite(name, dtype, kind):
    z, y = map(torch.tensor, draw(1, 20, 3, 30))
    z = z[:1].repeat(20, 1, 1) if "identical" in kind else z
    z = (z * (0 if kind == "zero" else 1e4 if "saturated" in kind else 1)).to(dtype).requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        value = EVERY[name](z, y)
    value.backward()
    assert value.dtype == torch.float32
    assert value.isfinite() and z.grad.isfinite().all()


@pytest.mark.parametrize("name", EVERY)
def test_is_higher_for_different_members_and_ignores_their_order(name):
    z, y = map(torch.tensor, draw(2))
    assert EVERY[name](z, y) > EVERY[name](z[:1].repeat(4, 1, 1), y)
    assert EVERY[name](z.flip(0), y).item() == pytest.approx(EVERY[name](z, y).item())


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("sd", (11, 2, 10), "SD-χ²"),
        ("adp", (10, 2, 10), "SD-χ²"),
        ("adp", (2, 2, 2), "at least 3 classes"),
        ("adp_chi2", (2, 2, 2), "at least 3 classes"),
        ("chi2", (1, 2, 5), "2 or more members"),
        ("nc", (2, 5), "members, batch, classes"),
        ("adp", (2, 3, 5), "labels must be 3 integers"),
    ],
)
def test_refuses(name, shape, message):
    with pytest.raises(ValueError, match=message):
        EVERY[name](torch.ones(shape), torch.zeros(2, dtype=torch.int64))
