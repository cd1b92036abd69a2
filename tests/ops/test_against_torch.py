"""Every case of the table, in each of its forms, against PyTorch: values, dtypes, aliasing and gradients."""

import inspect
import operator
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import one_embedding as flow
from tests import support

from .cases import CASES, OPERATORS
from .cases.samples import Fixed

TOLERANCES = {"float16": 1e-2, "float32": 1e-4, "float64": 1e-10, "complex64": 1e-4, "complex128": 1e-10}
KINDS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}
# PyTorch's are views or lazy, or OneFlow's are always contiguous.
COPIES_HERE = {"conj", "view_as_real", "view_as_complex", "meshgrid", "einsum"}
ARGUMENTS_DIFFER = {"polygamma"}  # the method takes them in another order
OWN_TESTS = ["test_behaviour.py", "test_random.py", "test_global.py", "../cuda/test_stack.py"]  # with no oracle
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # PyTorch's, about its older names


def new_tensor(library, array):
    return library.tensor(array, device=support.device if library is flow else "cpu")


def as_tensors(value, library, made, differentiable=True):
    if isinstance(value, Fixed):
        return as_tensors(value.array, library, made, differentiable=False)
    if isinstance(value, str) and value in TOLERANCES:
        return getattr(library, value)
    if isinstance(value, np.ndarray) and value.size and 0 in value.strides:
        stored = value[tuple(slice(None if stride else 1) for stride in value.strides)]
        return as_tensors(stored.copy(), library, made, differentiable).expand(value.shape)
    if isinstance(value, np.ndarray):
        leaf = new_tensor(
            library, np.ascontiguousarray(value.T) if value.ndim > 1 and not value.flags.c_contiguous else value
        )
        leaf.requires_grad_(differentiable and value.dtype.kind in "fc")
        made.append(leaf)
        return leaf if value.flags.c_contiguous else leaf.permute(*reversed(range(value.ndim)))
    if isinstance(value, dict):
        return {key: as_tensors(item, library, made) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(as_tensors(item, library, made) for item in value)
    return value


def gradients(library, outputs, inputs, create_graph):
    outputs = [output for output in outputs if getattr(output, "requires_grad", False)]
    found = [None] * len(inputs)
    if outputs:
        random = np.random.default_rng(0)
        drawn = [random.uniform(0.5, 1, (2, *out.shape)) for out in outputs]
        seeds = [
            library.tensor(np.asarray(a + 1j * b if out.is_complex() else a)).to(out)
            for out, (a, b) in zip(outputs, drawn, strict=True)
        ]
        found = library.autograd.grad(outputs, inputs, seeds, True, create_graph, allow_unused=True)
    return [library.zeros_like(x) if g is None else g for x, g in zip(inputs, found, strict=True)]


def to_array(tensor):
    return tensor.numpy(force=True) if isinstance(tensor, torch.Tensor) else tensor.numpy()


def shares_memory(a, b):
    if isinstance(a, flow.Tensor):
        return a.numel() > 0 and a._storage is b._storage
    return isinstance(a, torch.Tensor) and np.shares_memory(to_array(a), to_array(b))


def observe(library, function, sample, twice, then=lambda result: result):
    leaves = []
    args = as_tensors(sample, library, leaves)
    options = args.pop() if isinstance(args[-1], dict) else {}
    result = then(function(*args, **options))
    outputs = list(result) if isinstance(result, tuple) else [result]
    inputs = [leaf for leaf in leaves if leaf.requires_grad]
    seen = outputs + gradients(library, outputs, inputs, create_graph=False)
    if twice and all(leaf.dtype != library.float16 for leaf in inputs):
        seen += gradients(library, gradients(library, outputs, inputs, create_graph=True), inputs, create_graph=False)
    arrays = [np.asarray(value) if isinstance(value, int) else to_array(value) for value in seen]
    aliases = bool(leaves) and shares_memory(outputs[0], leaves[0])
    coarsest = max([TOLERANCES.get(array.dtype.name, 0) for array in arrays + [x.detach().numpy() for x in leaves]])
    return arrays, aliases, coarsest


def our_forms(name, sample):
    if "." in name:
        return [support.by_name(name)]
    forms = [getattr(space, name) for space in (flow, flow.nn.functional, flow._C) if name in space.__all__]
    if callable(getattr(flow.Tensor, name, None)) and name not in ARGUMENTS_DIFFER:
        forms.append(getattr(flow.Tensor, name))
    if name in OPERATORS and not isinstance(sample[-1], dict):
        forms.append(getattr(operator, OPERATORS[name]))
    return [form for form in dict.fromkeys(forms) if callable(form)]


def torch_form(case):
    if case.reference or "." in case.name:
        return case.reference or support.by_name(case.name, torch)
    spaces = [torch.nn.functional] * (case.name not in ("tanh", "sigmoid")) + [torch, torch.Tensor]
    return next(form for space in spaces if callable(form := getattr(space, case.name, None)))


def assert_same(found, expected, tolerance, note):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), note
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, err_msg=note)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_matches_torch(case, device):
    for sample in case.samples:
        expected, aliases, tolerance = observe(torch, torch_form(case), sample, case.twice_differentiable, case.then)
        forms = our_forms(case.name, sample)
        assert forms
        for form in forms:
            found, our_aliases, _ = observe(flow, form, sample, case.twice_differentiable, case.then)
            assert_same(found, expected, tolerance, f"{form} on {sample}")
            assert our_aliases == aliases or case.name in COPIES_HERE, sample


def changed(value, change):
    if isinstance(value, Fixed):
        return Fixed(changed(value.array, change))
    if isinstance(value, dict):
        return {key: changed(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(changed(item, change) for item in value)
    return change(value) if isinstance(value, np.ndarray) and value.size else value


def variations(case, sample):
    """Yield the sample strided, and then broadcast, without its batch, empty and 0-d."""
    yield changed(sample, lambda x: x.copy(order="F"))
    if case.varied:
        first = next((x for x in sample if isinstance(x, np.ndarray) and x.ndim), None)
        yield changed(sample, lambda x: np.broadcast_to(x[:1], x.shape) if x is first and x.ndim > 1 else x)
        yield changed(sample, lambda x: x[:0] if x is first else x)
        yield changed(sample, lambda x: x[:0] if x.ndim else x)
        yield changed(sample, lambda x: np.array(x.flat[0]))


def outcome(library, function, sample, case):
    try:
        return observe(library, function, sample, False, case.then)
    except (RuntimeError, ValueError, IndexError, TypeError, AssertionError, ZeroDivisionError) as error:
        return error


@pytest.mark.parametrize("case", [case for case in CASES if case.name != "as_strided"], ids=lambda case: case.name)
def test_matches_torch_on_other_layouts_and_sizes(case, device):
    for sample in case.samples[:: len(case.samples) // 4 + 1]:
        for varied in variations(case, sample):
            expected = outcome(torch, torch_form(case), varied, case)
            found = outcome(flow, our_forms(case.name, sample)[0], varied, case)
            if not isinstance(expected, Exception):
                assert not isinstance(found, Exception), f"{found!r} on {varied}"
                assert_same(found[0], expected[0], expected[2], str(varied))


@pytest.mark.parametrize("case", [c for c in CASES if hasattr(flow.Tensor, f"{c.name}_")], ids=lambda case: case.name)
def test_in_place_form_matches_the_function(case, device):
    def in_place(x, *args, **options):
        target = x.clone()
        assert getattr(target, f"{case.name}_")(*args, **options) is target
        return target

    for sample in case.samples:
        expected, _, tolerance = observe(flow, getattr(flow.Tensor, case.name), sample, twice=False)
        target, result = getattr(sample[0], "array", sample[0]), expected[0]
        if result.shape != target.shape or KINDS[result.dtype.kind] > KINDS[target.dtype.kind]:
            with pytest.raises(RuntimeError, match=r"does not fit|cannot be stored"):
                observe(flow, in_place, sample, twice=False)
        elif result.dtype == target.dtype:
            assert_same(observe(flow, in_place, sample, twice=False)[0], expected, tolerance, str(sample))


def test_every_public_operator_has_a_case():
    spaces = {"": (flow, flow.nn.functional, flow._C, flow.Tensor), "linalg.": [flow.linalg], "fft.": [flow.fft]}
    operators = {
        prefix + name
        for prefix, owners in spaces.items()
        for owner in owners
        for name, value in inspect.getmembers(owner, inspect.isfunction)
        if ".ops." in value.__module__ and name in getattr(owner, "__all__", [name]) and not name.startswith("_")
    }
    cased = {case.name.removeprefix("Tensor.") for case in CASES}
    cased |= {case["op"].rpartition(".")[2] for case in support.golden("ops.json")["cases"]}
    own_tests = set(re.findall(r"\.(\w+)\(", "".join((Path(__file__).parent / name).read_text() for name in OWN_TESTS)))
    assert not sorted({name for name in operators if not {name, name.removesuffix("_")} & cased} - own_tests)
