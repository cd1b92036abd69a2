"""`Graph`: a whole training or evaluation step in one call."""

import contextlib
import functools
import sys
from collections import Counter, OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

from ..._tensor import Tensor
from ...core import devices
from ...core.base import map_tensors, tensors_in
from ...core.grad_mode import GradMode
from ...core.layouts import SUM
from ...core.placements import broadcast
from ...core.precision import mixed_precision
from ...core.undoing import undoing_writes
from ...ops.boundary import ShapeError
from ...ops.common import listed
from ...ops.creation import tensor
from ...ops.joining import cat
from ...ops.shape import atleast_1d
from ...optim.lr_scheduler.base import LRScheduler
from ...optim.optimizer import Optimizer
from ...store.errors import OptionError
from ...transport.world import WORLD
from ..module import Module
from .block_config import Block, BlockConfig
from .checkpointing import checkpointed
from .graph_config import GraphConfig
from .replay import Replays
from .scaling import GradScaler, LossScale, StaticGradScaler
from .zero import sharded

_STEP, _TRAINING = "System-Train-TrainStep", "System-Train-State"
_made: Counter[str] = Counter()


class Graph:
    """Subclass it, assign modules as attributes, and define `build`. With an optimizer, each call is a training step.

    `build` runs on every call, unless a GPU replays it. Each module keeps the training or evaluation mode that it had
    at the first call. Without an optimizer, `build` runs under `no_grad`. What it changes in place stays changed only
    in its modules' parameters and buffers.
    """

    _modules: dict[str, Module]
    _name: str

    def __init__(self) -> None:
        kind = type(self).__name__
        vars(self).update(_modules={}, _name=f"{kind}_{_made[kind]}")
        _made[kind] += 1
        self.config = GraphConfig()
        self._configs: dict[Module, BlockConfig] = {}
        self._optimizers: list[tuple[Optimizer, LRScheduler | None]] = []
        self._modes: dict[Module, bool] = {}
        self._scale, self._replays = LossScale(None), Replays()
        self._calls = self._steps = 0
        self._verbose = False

    def __setattr__(self, name: str, value: Any) -> None:
        if "_modules" not in vars(self):
            raise AttributeError(f"Call super().__init__() in {type(self).__name__} before assigning {name!r}.")
        self._modules.pop(name, None)
        if isinstance(value, Module):
            self._modules[name] = value.origin if type(value) is Block else value
            value = Block(self._modules[name], self._configs)
        object.__setattr__(self, name, value)

    @property
    def name(self) -> str:
        """The class's name and a number."""
        return self._name

    @property
    def training(self) -> bool:
        """Whether the Graph has an optimizer."""
        return bool(self._optimizers)

    def build(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the outputs and, to train, call `backward` on a loss."""
        raise NotImplementedError(f"{type(self).__name__} does not define build().")

    def add_optimizer(self, optim: Optimizer, *, lr_sch: LRScheduler | None = None, is_sparse: bool = False) -> None:
        """Clip and step with an optimizer and then its schedule, after each `build`. `is_sparse` is only a hint."""
        if not isinstance(optim, Optimizer) or not isinstance(lr_sch, LRScheduler | None):
            raise TypeError(
                f"add_optimizer: expected an optimizer and a schedule of the step, but got {optim!r} and {lr_sch!r}."
            )
        if lr_sch is not None and lr_sch.optimizer.param_groups is not optim.param_groups:
            raise OptionError("add_optimizer: the schedule belongs to another optimizer.")
        if set(map(id, optim._parameters())) & set(map(id, self._trained())):
            raise OptionError("add_optimizer: a parameter has an optimizer in this Graph already.")
        self._optimizers.append((optim, lr_sch))

    def set_grad_scaler(self, grad_scaler: GradScaler | StaticGradScaler | None = None) -> None:
        """Multiply the loss by a scale before backward, and divide the gradients by it before the step."""
        if not isinstance(grad_scaler, GradScaler | StaticGradScaler | None):
            raise TypeError(f"set_grad_scaler: expected a scaler from amp, but got {type(grad_scaler).__name__}.")
        self._scale = LossScale(grad_scaler)

    def _trained(self) -> list[Tensor]:
        return [parameter for optimizer, _ in self._optimizers for parameter in optimizer._parameters()]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run `build`, take the optimizers' step, and return the outputs with no history."""
        self._modes = self._modes or {
            part: part.training for module in self._modules.values() for part in module.modules()
        }
        own = [
            x for part in self._modes for x in (*part._parameters.values(), *part._buffers.values()) if x is not None
        ]
        state = list({id(x): x for x in (*self._trained(), *own)}.values())
        parameters = [x for x in state if x.requires_grad] if self.training else []
        with self._own_settings(parameters):
            outputs = self._accumulate(_micro_batches((args, kwargs), self.config._micro_batches), state, parameters)
            stepped = self.training and self._step()
        self._calls += 1
        if self._verbose:
            print(
                f"{self.name}: call {self._calls}, {'stepped' if stepped else 'no step'}, {self._status()}",
                file=sys.stderr,
            )
        return outputs[0] if len(outputs) == 1 else _joined(outputs)

    @contextlib.contextmanager
    def _own_settings(self, parameters: list[Tensor]) -> Iterator[None]:
        """Give modules and parameters this Graph's modes, checkpoints and gradients, and afterwards their own again."""
        with contextlib.ExitStack() as undo:
            for module, mode in self._modes.items():
                if module.training != mode:
                    undo.callback(setattr, module, "training", module.training)
                    module.training = mode
            for module, config in self._configs.items():
                if config.activation_checkpointing:
                    undo.callback(vars(module).pop, "forward")
                    vars(module)["forward"] = functools.partial(checkpointed, module, module.forward)
            for parameter in parameters:
                undo.callback(setattr, parameter, "grad", parameter.grad if parameter._rows is None else None)
                parameter.grad = None
            yield

    def _accumulate(self, batches: list[Any], state: list[Tensor], parameters: list[Tensor]) -> list[Any]:
        device = next((x.device for x in state if x.is_cuda), devices.CPU)
        seed, product_type = (
            self._scale.seed(device, len(batches)) if self.training else None,
            self.config._product_type,
        )

        def one_pass(arguments: Any) -> tuple[Any, list[Tensor | None]]:
            for parameter in parameters:
                parameter._grad = None  # a table's pending gradients are elsewhere, and stay
            with undoing_writes(state) as originals:
                with GradMode(self.training), mixed_precision(product_type, seed):
                    outputs = self.build(*arguments[0], **arguments[1])

                def finished(x: Tensor) -> Tensor:
                    x = x.detach().clone() if x._storage in originals.values else x.detach()
                    return _settled(x.float() if x.dtype is product_type else x)

                outputs = map_tensors(finished, outputs)
            return outputs, [parameter._grad for parameter in parameters]

        recomputed = [id(module) for module, config in self._configs.items() if config.activation_checkpointing]
        settings, outputs = (product_type, list(map(id, parameters)), recomputed), []
        totals: list[Any] = [None] * len(parameters)
        for batch in batches:
            output, gradients = self._replays.run(one_pass, batch, state + tensors_in(seed), settings)
            totals = [
                new if old is None else old if new is None else old + new
                for old, new in zip(totals, gradients, strict=True)
            ]
            outputs.append(output)
        for parameter, total in zip(parameters, totals, strict=True):
            parameter._grad = total
        return outputs

    def _step(self) -> bool:
        trained = self._trained()
        if all(parameter.grad is None for parameter in trained):
            raise RuntimeError(f"{self.name} has an optimizer, but no gradient reached it. Call backward() in build().")
        if not self._scale.unscale(trained, WORLD):
            return False
        for optimizer, _ in self._optimizers:
            optimizer.clip_grad()
        for optimizer, schedule in self._optimizers:
            with sharded(optimizer._parameters(), self.config._least_sharded_size, WORLD), _scaled_rates(optimizer):
                optimizer.step()
            if schedule is not None:
                schedule.step()
        self._steps += 1
        return True

    def state_dict(self, destination: dict[str, Any] | None = None) -> dict[str, Any]:
        """Return each module's state dict by its name, and the state of the optimizers, the schedules and the scale."""
        state = OrderedDict() if destination is None else destination
        state.update((name, module.state_dict()) for name, module in self._modules.items())
        if self.training:
            state[_STEP] = tensor([self._steps])
            state[_TRAINING] = {
                "optimizers": [[part and part.state_dict() for part in pair] for pair in self._optimizers],
                "loss_scale": [self._scale.value, self._scale.good_steps],
            }
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> None:
        """Take what `state_dict` gave. A Graph with no optimizer takes only the modules."""
        needed = [*self._modules, _TRAINING] if self.training else [*self._modules]
        missing = [name for name in needed if name not in state_dict]
        unexpected = [name for name in state_dict if name not in (*self._modules, _STEP, _TRAINING)]
        if strict and (missing or unexpected):
            raise RuntimeError(
                f"Cannot load this state dict into {self.name}: missing keys {missing}; unexpected keys {unexpected}."
            )
        saved = state_dict.get(_TRAINING) if self.training else None
        if saved and [one is None for _, one in saved["optimizers"]] != [one is None for _, one in self._optimizers]:
            raise RuntimeError(f"Cannot load this state dict into {self.name}: it has other optimizers or schedules.")
        for name, module in self._modules.items():
            if name in state_dict:
                module.load_state_dict(state_dict[name], strict)
        if saved:
            for pair, states in zip(self._optimizers, saved["optimizers"], strict=True):
                for part, own in zip(pair, states, strict=True):
                    if part is not None:
                        cast(Any, part).load_state_dict(own)
            (self._scale.value, self._scale.good_steps), self._steps = saved["loss_scale"], int(state_dict[_STEP])

    def debug(
        self,
        v_level: int = -1,
        *,
        ranks: int | Sequence[int] | None = None,
        max_py_stack_depth: int = 2,
        only_user_py_stack: bool = True,
        op_repr_with_py_stack: bool = False,
    ) -> None:
        """From level 0 on, report each call on standard error. The options about stacks are only hints."""
        self._verbose = v_level >= 0 and (ranks is None or WORLD.rank in listed(ranks) or ranks == -1)

    def _status(self) -> str:
        replays = (
            f"{self._replays.count} replays"
            if self._replays.obstacle is None
            else f"no replay: {self._replays.obstacle}"
        )
        return f"steps={self._steps}, loss_scale={self._scale.value:g}, {replays}"

    def __repr__(self) -> str:
        """Describe the Graph's progress and its modules."""
        body = "".join(f"\n({name}): {module!r}" for name, module in self._modules.items()).replace("\n", "\n  ")
        return f"(GRAPH:{self.name}:{type(self).__name__}): (\n  {self._status()}{body}\n)"


@contextlib.contextmanager
def _scaled_rates(optimizer: Optimizer) -> Iterator[None]:
    """As in OneFlow, only a Graph heeds a group's `lr_scale`."""
    with contextlib.ExitStack() as undo:
        for group in optimizer.param_groups:
            if "lr_scale" in group:
                undo.callback(group.update, lr=group["lr"])
                group["lr"] *= group["lr_scale"]
        yield


def _settled(x: Tensor) -> Tensor:
    """Add up a partial sum, such as a loss, so that one rank alone can print it."""
    return x.to_global(sbp=broadcast) if x._layout is not None and x._layout.spread == SUM else x


def _micro_batches(arguments: Any, count: int) -> list[Any]:
    """Cut every tensor along its first dimension. A 0-d one goes to each part."""
    if uneven := [tuple(x.shape) for x in tensors_in(arguments) if x.ndim and len(x) % count]:
        raise ShapeError(f"Gradient accumulation cannot cut inputs of the shapes {uneven} into {count} equal batches.")

    def part(number: int, x: Tensor) -> Tensor:
        if not x.ndim or count == 1:
            return x.detach()
        piece = x.detach().tensor_split(count)[number]
        return piece.to_global(sbp=x.sbp) if x.is_global else piece

    return [map_tensors(functools.partial(part, number), arguments) for number in range(count)]


def _joined(outputs: list[Any]) -> Any:
    columns = zip(*map(tensors_in, outputs), strict=True)
    return map_tensors(lambda _: cat(atleast_1d(next(columns))), outputs[0])
