"""Every case of the table, in each of its forms, against PyTorch: values, dtypes, aliasing and gradients."""

import inspect
import operator
from unittest import mock

import numpy as np
import pytest
import torch
from scipy import stats

import one_embedding as flow
from tests import support

from .cases import CASES, OPERATORS, drawing, writing
from .cases.samples import Case, Fixed, real, ties, whole

TOLERANCES = {"float16": 1e-2, "float32": 1e-4, "float64": 1e-10, "complex64": 1e-4, "complex128": 1e-10}
KINDS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}
COPIES_HERE = {
    "view_as_real": "it returns new memory, and PyTorch's a view",
    "view_as_complex": "it returns new memory, and PyTorch's a view",
    "meshgrid": "OneFlow's are contiguous, and PyTorch's are expanded views",
    "einsum": "OneFlow's result is contiguous, and PyTorch's may be a view",
}
SECOND_DERIVATIVE_DIFFERS = {
    "pow": "at 0 ** 0 ours is zero, and PyTorch's NaN",
    "norm": "at the origin ours is zero, and PyTorch's NaN",
    "fused_dot_feature_interaction": "the fused kernel refuses one",
}
torch.backends.cuda.enable_flash_sdp(False)  # on the CPU too, and that kernel has no second derivative
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # PyTorch's, about its older names


def known(case, reason, raises=AssertionError):
    """Expect a case to fail if there is a reason. That is strict: the mark must go when the difference does."""
    marks = [pytest.mark.xfail(reason=reason, raises=raises, strict=True)] if reason else []
    return pytest.param(case, marks=marks, id=case.name)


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
    if callable(getattr(flow.Tensor, name, None)):
        forms.append(getattr(flow.Tensor, name))
    if name in OPERATORS and not isinstance(sample[-1], dict):
        forms.append(getattr(operator, OPERATORS[name]))
    return [form for form in dict.fromkeys(forms) if callable(form)]


def arguments_for(form, case, sample):
    """As in PyTorch, the method `polygamma` takes its arguments in another order than the function."""
    return sample[::-1] if case.name == "polygamma" and form is flow.Tensor.polygamma else sample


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
    if case.name in ("narrow_copy", "nextafter") and torch.__version__ < "2.13":
        pytest.skip("this PyTorch has no derivative to compare with")
    for sample in case.samples:
        expected, aliases, tolerance = observe(torch, torch_form(case), sample, case.twice_differentiable, case.then)
        forms = our_forms(case.name, sample)
        assert forms
        for form in forms:
            arguments = arguments_for(form, case, sample)
            found, our_aliases, _ = observe(flow, form, arguments, case.twice_differentiable, case.then)
            assert_same(found, expected, tolerance, f"{form} on {sample}")
            assert our_aliases == (aliases and case.name not in COPIES_HERE), sample


@pytest.mark.parametrize("case", [known(case, COPIES_HERE[case.name]) for case in CASES if case.name in COPIES_HERE])
def test_copies_where_torch_gives_a_view(case):
    for sample in case.samples:
        aliases = observe(torch, torch_form(case), sample, False)[1]
        assert observe(flow, our_forms(case.name, sample)[0], sample, False)[1] == aliases


@pytest.mark.parametrize(
    "case",
    [
        known(case, SECOND_DERIVATIVE_DIFFERS.get(case.name), (AssertionError, RuntimeError))
        for case in CASES
        if not case.twice_differentiable
    ],
)
def test_doubtful_second_derivatives_match_where_torch_has_one(case):
    for sample in case.samples:
        try:
            expected, _, tolerance = observe(torch, torch_form(case), sample, True, case.then)
        except RuntimeError as error:
            assert "not implemented" in str(error)
            continue
        assert_same(observe(flow, our_forms(case.name, sample)[0], sample, True, case.then)[0], expected, tolerance, "")


@pytest.mark.parametrize(
    "case",
    [
        known(Case("sort", [[real(5)]], then=lambda pair: pair[1]), "OneFlow's indices are int32"),
        known(Case("argsort", [[real(5)]]), "OneFlow's indices are int32"),
        known(Case("argwhere", [[ties(5)]]), "OneFlow's indices are int32"),
        known(Case("prod", [[whole(3, dtype="int32")]]), "OneFlow's keeps an integer dtype"),
        known(Case("bernoulli", [[Fixed(np.ones(3))]]), "OneFlow's is float32 unless told otherwise"),
        known(Case("__mod__", [[np.array([-3]), 2]]), "OneFlow's has the sign of the dividend"),
    ],
)
def test_follows_oneflow_and_not_torch(case):
    (sample,) = case.samples
    expected = observe(torch, torch_form(case), sample, False, case.then)[0]
    assert_same(observe(flow, our_forms(case.name, sample)[0], sample, False, case.then)[0], expected, 1e-4, "")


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


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_matches_torch_on_other_layouts_and_sizes(case, device):
    for sample in case.samples[:: len(case.samples) // 4 + 1]:
        for varied in variations(case, sample):
            expected = outcome(torch, torch_form(case), varied, case)
            found = outcome(flow, our_forms(case.name, sample)[0], varied, case)
            if not isinstance(expected, Exception):
                assert not isinstance(found, Exception), f"{found!r} on {varied}"
                assert_same(found[0], expected[0], expected[2], str(varied))


def on_a_copy(method):
    def in_place(x, *args, **options):
        target = x.clone()
        assert method(target, *args, **options) is target
        return target

    return in_place


IN_PLACE = [case for case in CASES if hasattr(flow.Tensor, f"{case.name}_")]


@pytest.mark.parametrize("name", sorted({case.name for case in IN_PLACE}))
def test_in_place_form_matches_the_function(name, device):
    method, in_place, compared = getattr(flow.Tensor, name), on_a_copy(getattr(flow.Tensor, f"{name}_")), 0
    for sample in (arguments_for(method, c, sample) for c in IN_PLACE if c.name == name for sample in c.samples):
        expected, _, tolerance = observe(flow, method, sample, twice=False)
        target, result = getattr(sample[0], "array", sample[0]), expected[0]
        if result.shape != target.shape or KINDS[result.dtype.kind] > KINDS[target.dtype.kind]:
            with pytest.raises(RuntimeError, match=r"does not fit|cannot be stored"):
                observe(flow, in_place, sample, twice=False)
        elif result.dtype == target.dtype:
            assert_same(observe(flow, in_place, sample, twice=False)[0], expected, tolerance, str(sample))
            compared += 1
        else:
            found = observe(flow, in_place, sample, twice=False)[0][0]
            coarsest = max(tolerance, TOLERANCES.get(target.dtype.name, 0))
            assert_same([found], [result.astype(target.dtype)], coarsest, str(sample))
    assert compared


@pytest.mark.parametrize("case", writing.CASES, ids=lambda case: case.name)
def test_writes_match_torch(case, device):
    ours, theirs = (on_a_copy(getattr(library.Tensor, case.name)) for library in (flow, torch))
    for sample in case.samples:
        expected, _, tolerance = observe(torch, theirs, sample, twice=True)
        assert_same(observe(flow, ours, sample, twice=True)[0], expected, tolerance, str(sample))
        for varied in variations(case, sample) if case.varied else ():
            expected = outcome(torch, theirs, varied, case)
            if not isinstance(expected, Exception):
                assert_same(observe(flow, ours, varied, twice=False)[0], expected[0], expected[2], str(varied))


@pytest.mark.parametrize("case", drawing.CASES, ids=lambda case: case.name)
def test_draws_are_spread_as_torchs(case, device):
    def draw(library, form, sample, seed):
        library.manual_seed(seed)
        return observe(library, on_a_copy(form) if case.name.endswith("_") else form, sample, twice=False)[0][0]

    for number, sample in enumerate(case.samples):
        expected, forms = draw(torch, torch_form(case), sample, 0), our_forms(case.name, sample)
        assert forms
        for form in forms:
            found, again, other = (draw(flow, form, sample, seed) for seed in (0, 0, 1))
            assert (found.shape, found.dtype) == (expected.shape, expected.dtype), number
            assert np.array_equal(found, again) and not np.array_equal(found, other), number
            gap = stats.ks_2samp(np.float64(found).ravel(), np.float64(expected).ravel(), method="asymp").statistic
            assert gap < 0.055, number  # chance alone exceeds that once in 4,000 times


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_uniform_draws_stay_below_their_upper_bound(dtype, rng, device):
    for low, high in ((1, 2), (-3, -2), (100, 101), (2**20, 2**20 + 1) if dtype == "float32" else (0, 3)):
        drawn = flow.empty(5000, dtype=getattr(flow, dtype), device=device).uniform_(low, high)
        assert low <= drawn.min().item() <= drawn.max().item() < high


def shares_an_array(function):
    for array in (np.arange(6).reshape(2, 3), real(3, 2).T, real(4)[::2], real(), real(3) > 0):
        ours, theirs = function(array), getattr(torch, function.__name__)(array)
        array[...] = 1
        assert_same([ours.numpy()], [theirs.numpy()], 0, str(array))
        assert (ours.stride(), ours.numpy().all()) == (theirs.stride(), True)


def counts_the_offset(function):
    def views(x):
        return x, x[1], x[:, 2], x[1:, 1:].T, x[1].clone(), x[2][1:]

    ours = views(flow.ones(3, 4, device=support.device))
    assert list(map(function, ours)) == [x.storage_offset() for x in views(torch.ones(3, 4))] == [0, 4, 2, 5, 0, 9]


def pins_a_copy(function):
    x = flow.arange(6.0).reshape(2, 3).T.requires_grad_()
    pinned = function(x)
    (pinned * pinned).sum().backward()
    assert (pinned.is_pinned(), x.is_pinned(), pinned.tolist()) == (True, False, x.tolist())
    assert x.grad.tolist() == (2 * x).tolist()


def becomes_global(function, start=None):
    x, place = flow.arange(4.0, requires_grad=True), flow.placement(support.device, [0])
    result = function(x if start is None else x.to_global(place, start), place, flow.sbp.split(0))
    result.square().sum().backward()
    assert (result.placement, result.sbp, result.tolist()) == (place, (flow.sbp.split(0),), [0, 1, 2, 3])
    assert x.grad.tolist() == [0, 2, 4, 6]


def becomes_local(function):
    x = flow.arange(4.0, requires_grad=True)
    result = function(x.to_global(flow.placement(support.device, [0]), flow.sbp.split(0)))
    result.square().sum().backward()
    assert (result.is_local, result.tolist(), x.grad.tolist()) == (True, [0, 1, 2, 3], [0, 2, 4, 6])


def gives_pytorchs_shape(function):
    assert function((2, 1), 3, (4, 1, 1)) == torch.broadcast_shapes((2, 1), 3, (4, 1, 1))


def sets_the_default(function):
    try:
        function("oneflow.HalfTensor")
        assert flow.zeros(1).dtype is flow.rand(1).dtype is flow.float16
    finally:
        function(flow.FloatTensor)


# What a row of values cannot express. Each check is handed the operator that it stands for.
CHECKS = {
    "from_numpy": shares_an_array,
    "from_dlpack": shares_an_array,
    "Tensor.storage_offset": counts_the_offset,
    "Tensor.pin_memory": pins_a_copy,
    "Tensor.to_global": becomes_global,
    "Tensor.to_consistent": becomes_global,
    "Tensor.local_to_global": becomes_global,
    "Tensor.global_to_global": lambda function: becomes_global(function, start=flow.sbp.broadcast),
    "Tensor.to_local": becomes_local,
    "broadcast_shapes": gives_pytorchs_shape,
    "set_default_tensor_type": sets_the_default,
}


@pytest.mark.parametrize("name", CHECKS)
def test_memory_and_placement(name, device, request):
    if name == "Tensor.pin_memory" and device == "cpu":
        request.getfixturevalue("cuda")  # only a GPU's driver pins memory
    function = mock.Mock(wraps=support.by_name(name), __name__=name)
    CHECKS[name](function)
    assert function.called


def test_every_public_operator_has_a_case():
    """An operator counts only if a test above, or one against OneFlow's outputs, is handed that very function."""
    owners = flow, flow.nn.functional, flow._C, flow.Tensor, flow.linalg, flow.fft
    operators = {
        f"{owner.__name__}.{name}": value
        for owner in owners
        for name, value in inspect.getmembers(owner, inspect.isfunction)
        if ".ops." in value.__module__ and name in getattr(owner, "__all__", [name]) and not name.startswith("_")
    }
    tested = {form for c in (*CASES, *drawing.CASES) for sample in c.samples for form in our_forms(c.name, sample)}
    tested |= {getattr(flow.Tensor, f"{case.name}_") for case in IN_PLACE if case.samples}
    tested |= {getattr(flow.Tensor, case.name) for case in writing.CASES if case.samples}
    tested |= {support.by_name(case["op"]) for case in support.golden("ops.json")["cases"]}
    tested |= set(map(support.by_name, CHECKS))
    assert len(operators) > 400
    assert not sorted(name for name, function in operators.items() if function not in tested)
