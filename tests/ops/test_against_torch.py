"""Every case of the table, in each of its forms, against PyTorch: values, dtypes, aliasing and gradients."""

import inspect
import operator

import numpy as np
import pytest
import torch

import one_embedding as flow
from tests import support

from .cases import CASES, OPERATORS

TOLERANCES = {"float16": 1e-2, "float32": 1e-4, "float64": 1e-10}
NEVER_DIFFERENTIATED = ("weight", "pos_weight")  # PyTorch refuses


def new_tensor(library, array):
    return library.tensor(array, device=support.device if library is flow else "cpu")


def as_tensors(value, library, made, differentiable=True):
    if isinstance(value, np.ndarray):
        leaf = new_tensor(
            library, np.ascontiguousarray(value.T) if value.ndim > 1 and not value.flags.c_contiguous else value
        )
        leaf.requires_grad_(differentiable and value.dtype.kind == "f")
        made.append(leaf)
        return leaf if value.flags.c_contiguous else leaf.permute(*reversed(range(value.ndim)))
    if isinstance(value, dict):
        return {key: as_tensors(item, library, made, key not in NEVER_DIFFERENTIATED) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(as_tensors(item, library, made) for item in value)
    return value


def gradients(library, outputs, inputs, create_graph):
    outputs = [output for output in outputs if getattr(output, "requires_grad", False)]
    found = [None] * len(inputs)
    if outputs:
        random = np.random.default_rng(0)
        seeds = [library.tensor(np.asarray(random.uniform(0.5, 1, tuple(out.shape)))).to(out) for out in outputs]
        found = library.autograd.grad(outputs, inputs, seeds, True, create_graph, allow_unused=True)
    return [library.zeros_like(x) if g is None else g for x, g in zip(inputs, found, strict=True)]


def to_array(tensor):
    return tensor.numpy(force=True) if isinstance(tensor, torch.Tensor) else tensor.numpy()


def shares_memory(a, b):
    if isinstance(a, flow.Tensor):
        return a.numel() > 0 and a._storage is b._storage
    return isinstance(a, torch.Tensor) and np.shares_memory(to_array(a), to_array(b))


def observe(library, function, sample, twice):
    leaves = []
    args = as_tensors(sample, library, leaves)
    options = args.pop() if isinstance(args[-1], dict) else {}
    result = function(*args, **options)
    outputs = list(result) if isinstance(result, tuple) else [result]
    inputs = [leaf for leaf in leaves if leaf.requires_grad]
    seen = outputs + gradients(library, outputs, inputs, create_graph=False)
    if twice and all(leaf.dtype != library.float16 for leaf in inputs):
        seen += gradients(library, gradients(library, outputs, inputs, create_graph=True), inputs, create_graph=False)
    arrays = [np.asarray(value) if isinstance(value, bool) else to_array(value) for value in seen]
    aliases = bool(leaves) and shares_memory(outputs[0], leaves[0])
    coarsest = max([TOLERANCES.get(array.dtype.name, 0) for array in arrays + [x.detach().numpy() for x in leaves]])
    return arrays, aliases, coarsest


def our_forms(name, sample):
    forms = [getattr(space, name) for space in (flow, flow.nn.functional, flow._C) if name in space.__all__]
    if hasattr(flow.Tensor, name) and name != "where":
        forms.append(getattr(flow.Tensor, name))
    if name in OPERATORS and not isinstance(sample[-1], dict):
        forms.append(getattr(operator, OPERATORS[name]))
    return forms


def torch_form(case):
    spaces = [torch.Tensor] if case.name in ("bool", "int", "long", "half", "float", "double", "__getitem__") else []
    spaces += [torch.nn.functional] * (case.name != "tanh" and case.name != "sigmoid") + [torch, torch.Tensor]
    return case.reference or next(getattr(space, case.name) for space in spaces if hasattr(space, case.name))


def assert_same(found, expected, tolerance, note):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), note
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, err_msg=note)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_matches_torch(case, device):
    for sample in case.samples:
        expected, aliases, tolerance = observe(torch, torch_form(case), sample, case.twice_differentiable)
        forms = [form for form in our_forms(case.name, sample) if callable(form)]
        assert forms
        for form in forms:
            found, our_aliases, _ = observe(flow, form, sample, case.twice_differentiable)
            assert_same(found, expected, tolerance, f"{form} on {sample}")
            assert our_aliases == aliases, sample


@pytest.mark.parametrize("case", [c for c in CASES if hasattr(flow.Tensor, f"{c.name}_")], ids=lambda case: case.name)
def test_in_place_form_matches_the_function(case, device):
    def in_place(x, *args, **options):
        target = x.clone()
        assert getattr(target, f"{case.name}_")(*args, **options) is target
        return target

    for sample in case.samples:
        expected, _, tolerance = observe(flow, getattr(flow.Tensor, case.name), sample, twice=False)
        target, result = sample[0], expected[0]
        if result.shape != target.shape or "buif".index(result.dtype.kind) // 3 > "buif".index(target.dtype.kind) // 3:
            with pytest.raises(RuntimeError, match=r"does not fit|cannot be stored"):
                observe(flow, in_place, sample, twice=False)
        elif result.dtype == target.dtype:
            assert_same(observe(flow, in_place, sample, twice=False)[0], expected, tolerance, str(sample))


def test_every_public_operator_has_a_case():
    tested_elsewhere = {"rand", "randn", "randint", "randperm", "uniform_", "normal_", "empty", "from_numpy"}
    tested_elsewhere |= {"roc_auc_score", "from_dlpack", "pin_memory", "copy_", "fill_", "zero_"}
    operators = {
        name
        for space in (flow, flow.nn.functional, flow._C, flow.Tensor)
        for name, value in vars(space).items()
        if inspect.isfunction(value) and ".ops." in value.__module__ and not name.startswith("_")
    }
    names = {case.name for case in CASES}
    assert {name for name in operators - tested_elsewhere if name.removesuffix("_") not in names} == set()
