import divlib
from torch import nn

POWER = 2


@divlib.regularizers.define(on="noise", weight=2)
def spread(logits):
    probs = logits.softmax(-1)
    return (probs - probs.mean(0)).abs().pow(POWER).sum(-1).mean()


def network(classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 4), nn.ReLU(), nn.Linear(4, classes))
