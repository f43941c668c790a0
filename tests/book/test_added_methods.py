"""The cells of the how-to on adding methods, each against another statement of its method."""

import nbformat
import numpy as np
import pytest
import torch
from sklearn.preprocessing import KernelCenterer
from torch import nn
from torch.nn import functional as F

from divlib.book.build import notebooks


def cell(file):
    cells = nbformat.read(notebooks()["book/methods"], as_version=4).cells
    (source,) = (one.source for one in cells if one.source.startswith(f"%%writefile {file}\n"))
    exec(source.partition("\n")[2], namespace := {})
    return namespace


@pytest.mark.parametrize("members", [2, 4])
def test_dbat_gives_each_member_the_gradient_of_its_own_loss_against_fixed_earlier_ones(members):
    """Of two draws, one from each member, just one is the earlier member's choice."""
    logits = torch.randn(members, 5, 7, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    (found,) = torch.autograd.grad(-cell("dbat.py")["disagreement"](logits.requires_grad_()), logits)
    assert not found[0].any()
    for member in range(1, members):
        own = logits[member].detach().requires_grad_()
        losses = []
        for earlier in logits[:member].detach():
            for theirs, ours in zip(earlier.softmax(-1), own.softmax(-1), strict=True):
                chosen = torch.arange(7) == theirs.argmax()
                draws_differ = chosen[:, None] != chosen[None]
                losses.append(-torch.outer(theirs, ours)[draws_differ].sum().log())
        (expected,) = torch.autograd.grad(torch.stack(losses).mean(), own)
        torch.testing.assert_close(members * found[member], expected, rtol=1e-5, atol=1e-8)


def test_the_loss_on_features_is_one_minus_the_alignment_of_centred_linear_kernels():
    features = np.random.default_rng(0).random((3, 9, 4))
    kernels = [KernelCenterer().fit_transform(one @ one.T) for one in features]

    def alignment(first, second):
        return np.trace(first @ second) / np.sqrt(np.trace(first @ first) * np.trace(second @ second))

    expected = 1 - np.mean([alignment(kernels[i], kernels[j]) for i, j in ((0, 1), (0, 2), (1, 2))])
    assert cell("cka.py")["dissimilarity"](torch.from_numpy(features)).item() == pytest.approx(expected)


def test_a_packed_ensemble_is_separate_networks_of_alpha_over_m_times_the_width():
    torch.manual_seed(0)
    packed = cell("packed.py")["Packed"](10, 4, (3, 8, 8), alpha=2)
    *convolutions, heads = (layer for layer in packed if isinstance(layer, nn.Conv2d))
    images = torch.rand(6, 3, 8, 8)
    for member, logits in enumerate(packed(images)):
        x = images
        for layer, width, stride in zip(convolutions, (8, 16, 32), (1, 2, 2), strict=True):
            x = F.conv2d(x, layer.weight.chunk(4)[member], stride=stride, padding=1)
            x = F.batch_norm(x, None, None, training=True).relu()
            assert x.shape[1] == width
        expected = F.linear(x.mean((2, 3)), heads.weight.chunk(4)[member].flatten(1), heads.bias.chunk(4)[member])
        torch.testing.assert_close(logits, expected)
