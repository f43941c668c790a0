import torch
from torchvision.models import VisionTransformer


def network(classes):
    """A tiny torchvision model whose weights look trained."""
    made = VisionTransformer(8, 4, num_layers=1, num_heads=1, hidden_dim=8, mlp_dim=8, num_classes=classes)
    for parameter in made.parameters():
        parameter.data.copy_(torch.arange(parameter.numel()).square().sin().view_as(parameter) / 3)
    return made
