"""SGD, Adagrad, Adam and AdamW. `fused` is accepted and changes nothing: every step is fused."""

from ..kernels import codes
from .fused import FusedOptimizer, Rule
from .optimizer import Parameters, ParamGroup


class SGD(FusedOptimizer):
    """Gradient descent, with optional momentum. Only the table rows that were looked up move or decay."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 0.001,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        maximize: bool = False,
        fused: bool = False,
    ) -> None:
        options = {"lr": lr, "momentum": momentum, "dampening": dampening, "weight_decay": weight_decay}
        super().__init__(params, {**options, "nesterov": nesterov, "maximize": maximize})

    def _rule(self, group: ParamGroup) -> Rule:
        options = {
            codes.GRADIENT_SCALE: -1 if group["maximize"] else 1,
            codes.BETA1: group["momentum"],
            codes.DAMPENING: group["dampening"],
            codes.NESTEROV: group["nesterov"],
        }
        if group["nesterov"] and not group["momentum"]:
            raise ValueError("SGD: nesterov needs a momentum.")
        return (
            Rule(codes.MOMENTUM, {"momentum_buf": 0.0}, options) if group["momentum"] else Rule(codes.SGD, {}, options)
        )


class Adagrad(FusedOptimizer):
    """Divides each step by the root of the sum of squared gradients. Only the table rows looked up change."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 0.001,
        lr_decay: float = 0.0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0.0,
        eps: float = 1e-10,
    ) -> None:
        options = {"lr": lr, "lr_decay": lr_decay, "weight_decay": weight_decay, "eps": eps}
        super().__init__(params, {**options, "initial_accumulator_value": initial_accumulator_value})

    def _rule(self, group: ParamGroup) -> Rule:
        options = {codes.RATE_DECAY: group["lr_decay"], codes.EPSILON: group["eps"]}
        return Rule(codes.ADAGRAD, {"sum": group["initial_accumulator_value"]}, options)


class Adam(FusedOptimizer):
    """Adam. Only the table rows looked up change, and their bias is corrected by the table's step, not their own."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 0.001,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        do_bias_correction: bool = True,
        fused: bool = False,
    ) -> None:
        options = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "amsgrad": amsgrad}
        super().__init__(params, {**options, "do_bias_correction": do_bias_correction})

    def _rule(self, group: ParamGroup) -> Rule:
        options = {
            codes.BETA1: group["betas"][0],
            codes.BETA2: group["betas"][1],
            codes.EPSILON: group["eps"],
            codes.BIAS_CORRECTION: group["do_bias_correction"],
        }
        moments = {"exp_avg": 0.0, "exp_avg_sq": 0.0}
        if group["amsgrad"]:
            return Rule(codes.AMSGRAD, {**moments, "max_exp_avg_sq": 0.0}, options)
        return Rule(codes.ADAM, moments, options)


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly, instead of joining the gradient."""

    def _rule(self, group: ParamGroup) -> Rule:
        rule = super()._rule(group)
        return rule._replace(
            options={**rule.options, codes.WEIGHT_DECAY: 0, codes.DECOUPLED_DECAY: group["weight_decay"]}
        )
