"""The backward pass."""

from __future__ import annotations

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._signals import holding_signals
from ..kernels.arrays import device_type, namespace
from .base import TensorBase, wrap
from .boxing import gradient_for_graph, gradient_for_users
from .grad_mode import GradMode, is_grad_enabled
from .graph import Edge, Node, Parts
from .locality import locally, state
from .precision import mixed_precision, precision
from .recording import holds_data
from .replicas import Averaging, global_gradients

if TYPE_CHECKING:
    from .._tensor import Tensor


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _roots(tensors: Any, gradients: Any) -> list[tuple[Edge, Tensor]]:
    tensors = _listed(tensors)
    gradients = [None] * len(tensors) if gradients is None else _listed(gradients)
    if len(gradients) != len(tensors):
        raise RuntimeError(f"backward: got {len(gradients)} gradients for {len(tensors)} tensors.")
    roots = []
    for tensor, gradient in zip(tensors, gradients, strict=True):
        edge = tensor._differentiable_edge("backward")
        if gradient is None:
            if tensor.shape.numel() != 1:
                raise RuntimeError(f"backward: a tensor of shape {tuple(tensor.shape)} needs a gradient, or a sum().")
            if tensor.dtype.is_complex:
                raise RuntimeError("backward: a complex tensor needs a gradient. Take abs() or its real part first.")
            gradient = wrap(namespace(tensor._array).ones(tuple(tensor.shape), tensor._array.dtype))
        elif not isinstance(gradient, TensorBase) or gradient.shape != tensor.shape:
            raise RuntimeError(f"backward: the gradient must be a tensor of shape {tuple(tensor.shape)}.")
        else:
            gradient._storage.borrowed = True
        roots.append((edge, gradient if state.inside else gradient_for_graph(gradient, tensor._layout)))
    return roots


def _in_order(roots: list[Edge]) -> list[Edge]:
    """Return all that the roots lead to, each after everything that sends it a gradient."""
    distinct = list({id(root): root for root in roots}.values())
    senders: Counter[int] = Counter()
    stack, seen = list(distinct), set(map(id, distinct))
    while stack:
        for edge in _edges(stack.pop()):
            senders[id(edge)] += 1
            if id(edge) not in seen:
                seen.add(id(edge))
                stack.append(edge)
    order, ready = [], [root for root in distinct if not senders[id(root)]]
    while ready:
        order.append(ready.pop())
        for edge in _edges(order[-1]):
            senders[id(edge)] -= 1
            if not senders[id(edge)]:
                ready.append(edge)
    return order


def _edges(edge: Edge) -> list[Edge]:
    return [target for target in edge.edges if target is not None] if isinstance(edge, Node) else []


def _fit(gradient: Tensor, edge: Edge) -> Tensor:
    if edge.shape is None:  # the gradient is `Parts`
        return gradient
    if gradient._array.shape != edge.shape:
        gradient = gradient.sum_to_size(edge.shape)
    return gradient if gradient.dtype is edge.dtype else gradient.to(edge.dtype)


def _through_hooks(gradient: Tensor, edge: Edge) -> Tensor:
    hooks, layout = (edge.hooks, edge.layout) if isinstance(edge, Node) else (edge._hooks or {}, edge._layout)
    for hook in list(hooks.values()):
        shown = gradient_for_users(gradient, layout)
        with locally(False):
            replacement = hook(shown)
        gradient = _fit(gradient_for_graph(shown if replacement is None else replacement, layout), edge)
        gradient._storage.borrowed = True
    return gradient


def _is_unshared(gradient: Tensor, others: Iterable[Any]) -> bool:
    """Say whether a rule's result has memory to itself, given the rule's argument and its other results."""
    device, may_share_memory = device_type(gradient._array), namespace(gradient._array).may_share_memory
    for other in others:
        for tensor in other.values() if isinstance(other, Parts) else [other]:
            on_same_device = tensor is not None and device_type(tensor._array) == device
            if on_same_device and may_share_memory(gradient._array, tensor._array):
                return False
    return True


def _propagate(
    roots: list[tuple[Edge, Tensor]],
    order: list[Edge],
    should_run: Callable[[Node], bool],
    deliver: Callable[[Edge, Tensor, bool], None],
    keep_graph: bool,
) -> None:
    """`deliver` also learns whether a leaf's gradient is unshared: made in this pass, and sent nowhere else.

    That relies on a rule never returning memory that it keeps, unless it marks that as `borrowed`.
    """
    if any(isinstance(edge, Node) and should_run(edge) and edge.backward is None for edge in order):
        raise RuntimeError("backward: this graph was freed by an earlier pass. Give that one retain_graph=True.")
    waiting: dict[int, Tensor] = {}
    unshared: set[int] = set()

    def send(edge: Edge | None, gradient: Tensor | None, others: Iterable[Any]) -> None:
        if edge is None or gradient is None:
            return
        gradient = _fit(gradient, edge)
        if id(edge) in waiting:
            gradient, others = waiting[id(edge)] + gradient, ()
        waiting[id(edge)] = gradient
        if not isinstance(edge, Node) and _is_unshared(gradient, others):
            unshared.add(id(edge))

    for edge, gradient in roots:
        send(edge, gradient, [gradient])
    for edge in order:
        if id(edge) in waiting:
            gradient = _through_hooks(waiting.pop(id(edge)), edge)
            deliver(edge, gradient, id(edge) in unshared and not gradient._storage.borrowed)
            if isinstance(edge, Node) and edge.backward is not None and should_run(edge):
                parts = list(edge.backward(gradient))
                for position, (target, part) in enumerate(zip(edge.edges, parts, strict=True)):
                    siblings = itertools.islice(parts, position), itertools.islice(parts, position + 1, None)
                    send(target, part, itertools.chain([gradient], *siblings))
                if not keep_graph and holds_data(edge.backward):
                    edge.backward = None


@contextlib.contextmanager
def _differentiating(create_graph: bool) -> Iterator[None]:
    # Ctrl-C on the way out of one of these would leave its mode on for good.
    with holding_signals(), GradMode(create_graph), mixed_precision(None), locally(), np.errstate(all="ignore"):
        yield


def _as_grad(gradient: Tensor, unshared: bool) -> Tensor:
    """Return a gradient in contiguous memory that nothing else can reach. That takes a copy only if it must."""
    array = gradient._array
    is_whole = array.flags.c_contiguous and array.size == gradient._storage.array.size
    is_read_only = isinstance(array, np.ndarray) and not array.flags.writeable
    if unshared and is_whole and not is_read_only and not is_grad_enabled():
        return wrap(array)
    return gradient.clone()


def _accumulate(tensor: Tensor, gradient: Tensor, unshared: bool) -> None:
    if tensor._grad is None:
        tensor._grad = _as_grad(gradient, unshared)
    elif gradient.requires_grad or tensor._grad.requires_grad:
        tensor._grad = tensor._grad + gradient
    else:
        tensor._grad._array += gradient._array
        tensor._grad._storage.version += 1
    tensor._grad._layout = tensor._layout and gradient._layout


def backward(
    tensors: Tensor | Sequence[Tensor],
    grad_tensors: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool = False,
    create_graph: bool = False,
) -> None:
    """Add the gradients of `tensors` to the `grad` of the leaves that they were computed from."""
    roots, scale, unfinished = _roots(tensors, grad_tensors), precision.loss_scale, []

    def deliver(edge: Edge, gradient: Tensor, unshared: bool) -> None:
        tensor = (edge.retainer() if edge.retainer else None) if isinstance(edge, Node) else edge
        if tensor is not None and tensor._layout:
            unfinished.append((tensor, gradient))
        elif tensor is not None and tensor._replicas:
            averaging.add(tensor, gradient)
        elif tensor is not None:
            _accumulate(tensor, gradient, unshared)

    with _differentiating(create_graph):
        if scale is not None:
            roots = [(edge, gradient * scale.to(gradient.device)) for edge, gradient in roots]
        order = _in_order([edge for edge, _ in roots])
        averaging = Averaging([x for x in order if not isinstance(x, Node) and x._replicas and not x._layout])
        with contextlib.closing(averaging):
            _propagate(roots, order, lambda node: True, deliver, retain_graph or create_graph)
        for tensor, gradient in itertools.chain(global_gradients(unfinished), averaging.results()):
            _accumulate(tensor, gradient, unshared=tensor._layout is None)  # an average over ranks is new memory


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool = False,
    create_graph: bool = False,
    allow_unused: bool = False,
) -> tuple[Any, ...]:
    """Return the gradients of `outputs` with respect to `inputs`, and leave every `grad` and table alone."""
    roots = _roots(outputs, grad_outputs)
    if any(tensor._rows is not None for tensor in _listed(inputs)):
        raise RuntimeError("grad: a table's shadow has no gradient to return. Ask for that of a lookup's result.")
    targets = [id(tensor._differentiable_edge("grad")) for tensor in _listed(inputs)]
    order = _in_order([edge for edge, _ in roots])
    found: dict[int, Tensor | None] = dict.fromkeys(targets)
    on_the_way: set[int] = set()
    for edge in reversed(order):
        if any(id(target) in found or id(target) in on_the_way for target in _edges(edge)):
            on_the_way.add(id(edge))

    def collect(edge: Edge, gradient: Tensor, unshared: bool) -> None:
        if id(edge) in found:
            found[id(edge)] = gradient_for_users(_as_grad(gradient, unshared), layouts[id(edge)])

    layouts = {target: None if state.inside else x._layout for target, x in zip(targets, _listed(inputs), strict=True)}
    with _differentiating(create_graph):
        _propagate(roots, order, lambda node: id(node) in on_the_way, collect, retain_graph or create_graph)
    if not allow_unused and any(gradient is None for gradient in found.values()):
        raise RuntimeError("grad: one of the inputs was not used to compute the outputs. Pass allow_unused=True.")
    return tuple(found[target] for target in targets)


def unfused_gradients(
    function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor], gradients: Sequence[Tensor | None]
) -> list[Tensor | None]:
    """Give a fused operator gradients with a history, by running its equivalent in plain operators."""
    own = [x.clone() for x in inputs]  # distinct nodes, in case one input was computed from another
    used = [(y, g) for y, g in zip(function(*own), gradients, strict=True) if g is not None and y.requires_grad]
    wanted = [x for x in own if x.requires_grad]
    found = iter(grad([y for y, _ in used], wanted, [g for _, g in used], create_graph=True, allow_unused=True))
    return [next(found) if x.requires_grad else None for x in own]
