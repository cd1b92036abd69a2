"""The optimizers that OneFlow keeps in `one_embedding`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ..kernels import codes
from ..optim import optimizer as base
from ..optim.algorithms import Adagrad, Adam
from ..optim.fused import FusedOptimizer, Rule
from ..optim.optimizer import Parameters, ParamGroup
from ..store.rows import ROW_SUM
from ..store.snapshots import smart_decay
from .modules import Embedding


class Ftrl(FusedOptimizer):
    """FTRL-Proximal, whose `lambda1` drives small weights to exactly zero. Only the rows looked up change.

    The rate falls with the sum of squared gradients to the power `abs(lr_power)`, whichever sign that has.
    """

    def __init__(
        self,
        params: Parameters,
        lr: float = 0.001,
        weight_decay: float = 0.0,
        lr_power: float = -0.5,
        initial_accumulator_value: float = 0.1,
        lambda1: float = 0.0,
        lambda2: float = 0.0,
        beta: float = 0.0,
    ) -> None:
        options = {"lr": lr, "weight_decay": weight_decay, "lr_power": lr_power, "lambda1": lambda1, "lambda2": lambda2}
        super().__init__(params, {**options, "beta": beta, "initial_accumulator_value": initial_accumulator_value})

    def _rule(self, group: ParamGroup) -> Rule:
        if not math.isfinite(group["lr_power"]):
            raise ValueError(f"Ftrl: lr_power must be finite, but got {group['lr_power']}.")
        options = {
            codes.POWER: abs(group["lr_power"]),
            codes.LAMBDA1: group["lambda1"],
            codes.LAMBDA2: group["lambda2"],
            codes.EPSILON: group["beta"],
        }
        return Rule(codes.FTRL, {"accumulator_value": group["initial_accumulator_value"], "z": 0.0}, options)


class SmartDecayAdam(Adam):
    """Adam in which a table row catches up on the decay of the steps that it missed, with no bias correction.

    For dense parameters it is plain Adam.
    """

    def _row_rule(self, group: ParamGroup) -> Rule:
        if group["amsgrad"]:
            raise ValueError("SmartDecayAdam has no amsgrad form. Use Adam for that.")
        return self._rule(group)._replace(code=codes.SMART_DECAY_ADAM, state=dict.fromkeys(smart_decay.FIELDS, 0.0))


class RowWiseAdagrad(Adagrad):
    """Adagrad with one number for a table row: the sum of its gradients' mean squares. Dense weights get Adagrad."""

    def _row_rule(self, group: ParamGroup) -> Rule:
        return self._rule(group)._replace(
            code=codes.ROW_WISE_ADAGRAD, state={ROW_SUM: group["initial_accumulator_value"]}
        )


class Optimizer(base.Optimizer):
    """Wraps an optimizer, as OneFlow's eager mode requires. Here it is optional, and changes nothing."""

    def __init__(self, optimizer: base.Optimizer, embeddings: Sequence[Embedding]) -> None:
        known = set(map(id, optimizer._parameters()))
        for embedding in embeddings:
            if id(embedding.shadow) not in known:
                raise ValueError(
                    f"The optimizer lacks the table {embedding.embedding_name!r}. Give it that module's parameters()."
                )
        self.optimizer, self.embeddings = optimizer, list(embeddings)
        self._updates_rows = optimizer._updates_rows
        self.defaults, self.param_groups, self.state = optimizer.defaults, optimizer.param_groups, optimizer.state

    def _accept(self, group: ParamGroup) -> None:
        self.optimizer._accept(group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        return self.optimizer.step(closure)
