"""Trading memory for a second forward pass."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ..._tensor import Tensor
from ...core import engine
from ...core.base import map_tensors, tensors_in
from ...core.boxing import gradient_for_graph, gradient_for_users
from ...core.generator import Generator, default_generator
from ...core.grad_mode import enable_grad, is_grad_enabled, no_grad
from ...core.locality import locally
from ...core.precision import mixed_precision, precision
from ...core.recording import Operand, Results, record_outputs
from ..module import Module


@contextlib.contextmanager
def _as_before(module: Module, streams: dict[Generator, Any]) -> Iterator[None]:
    """Draw the same random numbers again, and leave generators and running figures as the first pass left them."""
    later = {generator: generator._numbers.bit_generator.state for generator in streams}
    buffers = [(buffer, buffer.clone()) for buffer in module.buffers()]
    for generator, state in streams.items():
        generator._numbers.bit_generator.state = state
    try:
        yield
    finally:
        for generator, state in later.items():
            generator._numbers.bit_generator.state = state
        for buffer, values in buffers:
            buffer.data.copy_(values)


def checkpointed(module: Module, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call a module's `forward` without recording, and again with it when the gradient arrives."""
    if not is_grad_enabled():
        return forward(*args, **kwargs)
    inputs = list(map(Operand, tensors_in((args, kwargs))))
    product_type, operand_types = precision.product_type, precision.operand_types
    generators = [default_generator, *(vars(part).get("generator") for part in module.modules())]
    streams = {one: one._numbers.bit_generator.state for one in generators if isinstance(one, Generator)}

    def run(tensors: Iterable[Tensor]) -> Any:
        given = iter(tensors)
        own_args, own_kwargs = map_tensors(lambda _: next(given).clone(), (args, kwargs))  # forward may overwrite them
        with mixed_precision(product_type, None, operand_types):
            return forward(*own_args, **own_kwargs)

    def again(gradients: list[Tensor | None], _: Results) -> list[Tensor | None]:
        leaves = [source.saved.detach().requires_grad_(source.value.requires_grad) for source in inputs]
        with locally(False), _as_before(module, streams):
            with enable_grad():
                pairs = [
                    (y, gradient_for_users(g, y._layout))
                    for y, g in zip(tensors_in(run(leaves)), gradients, strict=True)
                    if g is not None and y.requires_grad
                ]
            engine.backward([y for y, _ in pairs], [g for _, g in pairs])  # this reaches the parameters and tables
        to_inputs = [None if leaf.grad is None else gradient_for_graph(leaf.grad, leaf._layout) for leaf in leaves]
        return [*to_inputs, *[None] * len(parameters)]

    with no_grad():
        result, parameters = run(source.value for source in inputs), list(module.parameters())
    outputs = iter(record_outputs("checkpoint", tensors_in(result), [*(x.value for x in inputs), *parameters], again))
    return map_tensors(lambda _: next(outputs), result)
