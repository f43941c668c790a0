"""An ensemble of the user's own design."""

from collections.abc import Sequence
from typing import final

from torch import Tensor, nn

from divlib.models.copying import copied
from divlib.models.ensemble import Ensemble
from divlib.models.members import Drawn, check_members


@final
class CustomEnsemble(Ensemble):
    """A copy of your own module, which maps images in 0..1 to the logits (members, batch, classes) of its `members`.

    divlib runs it as it is written, and keeps its weights. It cannot tell which parameters the members share, so all
    have the same weight decay, and a regularizer on the members' weights is refused. One on features needs a layer
    called `member_features` in the module, which returns them as (members, batch, features).
    `divlib.load` needs such a module again, as `model`. See `Ensemble` for `mean` and `std`.
    """

    def __init__(
        self,
        module: nn.Module,
        members: int,
        *,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
    ) -> None:
        check_members(members)
        if not isinstance(module, nn.Module):
            raise ValueError(f"an ensemble of your own must be an nn.Module, not a {type(module).__name__}")
        module = copied(module)
        super().__init__(Drawn([module], pretrained=True), members, {"mean": mean, "std": std})
        self.blueprints = [None]  # no name describes it, whatever it was made from
        self.module = module

    def member_logits(self, inputs: Tensor) -> Tensor:
        logits = self.module(inputs)
        if logits.shape[:-1] != (self.members, inputs.size(0)):
            wanted = f"({self.members}, {inputs.size(0)}, classes)"
            raise ValueError(f"the ensemble must return logits of shape {wanted}, not {tuple(logits.shape)}")
        return logits

    def own_parameters(self) -> list[nn.Parameter]:
        return []

    def member_weights(self) -> Tensor:
        raise ValueError("a regularizer on the members' weights cannot be used with an ensemble of your own")
