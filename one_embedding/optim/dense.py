"""RMSprop, Adadelta and LAMB, which update dense parameters only."""

import functools
from collections.abc import Callable
from typing import Any

from .._signals import holding_signals
from .._tensor import Tensor
from ..core.grad_mode import enable_grad, no_grad
from ..ops.common import widened
from ..ops.creation import zeros_like
from ..ops.where import where
from ..store.errors import OptionError
from .optimizer import Optimizer, Parameters, ParamGroup


class _DenseOptimizer(Optimizer):
    def _accept(self, group: ParamGroup) -> None:
        self._check_ranges(group)

    def _change(self, group: ParamGroup, weights: Tensor, gradient: Tensor, average: Callable[..., Tensor]) -> Tensor:
        """Return what to subtract. `average(name, value, decay)` moves and returns a running average."""
        raise NotImplementedError

    def _average(self, parameter: Tensor, name: str, value: Tensor, decay: float) -> Tensor:
        state = self.state[parameter]
        state[name] = (state[name].to(value) * decay if name in state else 0) + value * (1 - decay)
        return state[name]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else enable_grad()(closure)()
        with holding_signals(), no_grad():
            self.state["step"] += 1
            for group in self.param_groups:
                for parameter in group.parameters:
                    if parameter.grad is not None:
                        average = functools.partial(self._average, parameter)
                        parameter.sub_(self._change(group, widened(parameter), widened(parameter.grad), average))
        return loss


class RMSprop(_DenseOptimizer):
    """Divides each step by the root of a running mean square, or with `centered` of a running variance.

    As in OneFlow, `eps` is inside the root, and there is no momentum.
    """

    def __init__(
        self,
        params: Parameters,
        lr: float = 0.001,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0.0,
        centered: bool = False,
    ) -> None:
        options = {"lr": lr, "alpha": alpha, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {**options, "momentum": momentum, "centered": centered})

    def _accept(self, group: ParamGroup) -> None:
        super()._accept(group)
        if group["momentum"]:
            raise OptionError(f"RMSprop has no momentum, but got {group['momentum']}. Use Adam.")

    def _change(self, group: ParamGroup, weights: Tensor, gradient: Tensor, average: Callable[..., Tensor]) -> Tensor:
        gradient = gradient + group["weight_decay"] * weights
        spread = average("square_avg", gradient.square(), group["alpha"])
        if group["centered"]:
            spread = spread - average("grad_avg", gradient, group["alpha"]).square()
        return group["lr"] * gradient * (spread + group["eps"]).rsqrt()


class Adadelta(_DenseOptimizer):
    """Scales each step by the ratio of the running sizes of earlier steps and of the gradients."""

    def __init__(
        self, params: Parameters, lr: float = 1.0, rho: float = 0.9, eps: float = 1e-6, weight_decay: float = 0,
        maximize: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(params, {"lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay, "maximize": maximize})

    def _accept(self, group: ParamGroup) -> None:
        super()._accept(group)
        if not 0 <= group["rho"] <= 1:
            raise ValueError(f"Adadelta: rho must be between 0 and 1, but got {group['rho']!r}.")

    def _change(self, group: ParamGroup, weights: Tensor, gradient: Tensor, average: Callable[..., Tensor]) -> Tensor:
        gradient = (-gradient if group["maximize"] else gradient) + group["weight_decay"] * weights
        squares = average("square_avg", gradient.square(), group["rho"])
        earlier_steps = average("acc_delta", zeros_like(gradient), 1)  # a decay of 1 only reads it
        step = gradient * ((earlier_steps + group["eps"]) / (squares + group["eps"])).sqrt()
        average("acc_delta", step.square(), group["rho"])
        return group["lr"] * step


class LAMB(_DenseOptimizer):
    """Adam whose step is scaled to each parameter's norm. Without `adam_w_mode`, weight decay joins the gradient."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 0.001,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        adam_w_mode: bool = True,
        do_bias_correction: bool = True,
        amsgrad: bool = False,
    ) -> None:
        options = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "amsgrad": amsgrad}
        super().__init__(params, {**options, "adam_w_mode": adam_w_mode, "do_bias_correction": do_bias_correction})

    def _accept(self, group: ParamGroup) -> None:
        super()._accept(group)
        if group["amsgrad"]:
            raise OptionError("LAMB has no amsgrad form. Use Adam for that.")

    def _change(self, group: ParamGroup, weights: Tensor, gradient: Tensor, average: Callable[..., Tensor]) -> Tensor:
        decay = group["weight_decay"] * weights
        gradient = gradient if group["adam_w_mode"] else gradient + decay
        first, second = (
            average(name, value, beta) / (1 - beta ** self.state["step"] * group["do_bias_correction"])
            for name, value, beta in zip(
                ("exp_avg", "exp_avg_sq"), (gradient, gradient.square()), group["betas"], strict=True
            )
        )
        direction = first / (second.sqrt() + group["eps"])
        own, proposed = weights.norm(), direction.norm()
        trust = where((own > 0) & (proposed > 0), own / proposed, 1)
        return group["lr"] * trust * (direction + decay if group["adam_w_mode"] else direction)
