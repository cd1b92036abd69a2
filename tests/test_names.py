"""Every name that OneFlow documents exists, takes the documented arguments, and says what it does."""

import inspect

import pytest

import one_embedding as flow
from tests.support import GOLDEN, by_name, golden

LISTED = [
    line
    for listing in ("names.txt", "names-ctr.txt", "names-aten.txt", "names-more.txt")
    for line in (GOLDEN / "api" / listing).read_text().splitlines()
    if line and not line.startswith("#")
]
NAMES = [name for name in dict.fromkeys(LISTED) if not any(kind in name.lower() for kind in ("ofrecord", "onerec"))]
SIGNATURES = golden("api/signatures.json")
EXPRESSIONS = {"kFloat": flow.float32, "kInt64": flow.int64, "default_generator": flow.default_generator}
NOT_PARAMETERS = {("linalg.diagonal", "self"), ("Tensor.pow", "input")}  # slips in OneFlow's own declarations


def test_only_the_record_readers_are_left_out():
    assert set(LISTED) - set(NAMES) == {"decode_onerec", "read_onerec", "nn.OfrecordReader", "nn.OfrecordRawDecoder"}


@pytest.mark.parametrize("name", NAMES)
def test_the_name_resolves_and_is_documented(name):
    value = by_name(name)
    if callable(value) or isinstance(value, property):
        assert inspect.getdoc(value)


def our_signature(name):
    signature = inspect.signature(by_name(name))
    owner = by_name(name.rpartition(".")[0]) if "." in name else None
    if isinstance(owner, type) and inspect.isfunction(inspect.getattr_static(owner, name.rpartition(".")[2])):
        return signature.replace(parameters=list(signature.parameters.values())[1:])
    return signature


def documented_default(parameter):
    value = parameter["default"]
    if isinstance(value, dict):
        return EXPRESSIONS.get(value["expr"]) or getattr(flow, value["expr"].removeprefix("oneflow."))
    return tuple(value) if isinstance(value, list) else value


def mismatches(signature, overload, is_the_only_one):
    """Compare names, order and defaults. None, on either side, stands for a default that is worked out in the call."""
    ours = signature.parameters
    takes_any_number = any(one.kind == one.VAR_POSITIONAL for one in ours.values())
    positional = [name for name, one in ours.items() if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)]
    for position, documented in enumerate(overload):
        name, kind = documented["name"], documented.get("kind")
        if kind in ("var_positional", "var_keyword"):
            if kind == "var_positional" and not takes_any_number:
                yield f"no *{name}"
            continue
        if kind == "positional_only" and position < len(positional):
            name = positional[position]
        if name not in ours:
            yield f"no {name}"
            continue
        in_place = (
            takes_any_number if position >= len(positional) else positional[position] == name or not is_the_only_one
        )
        if kind != "keyword_only" and not in_place:
            yield f"{name} is not at {position}"
        default = ours[name].default
        if ("default" in documented or documented.get("optional")) and default is inspect.Parameter.empty:
            yield f"{name} is required"
        elif None not in (default, documented.get("default")) and documented_default(documented) != default:
            yield f"{name} defaults to {default!r}, not {documented['default']!r}"


@pytest.mark.parametrize("name", [name for name in NAMES if "overloads" in SIGNATURES.get(name, {})])
def test_the_parameters_are_oneflows(name):
    overloads = SIGNATURES[name]["overloads"]
    for overload in overloads:
        real = [parameter for parameter in overload if (name, parameter["name"]) not in NOT_PARAMETERS]
        assert list(mismatches(our_signature(name), real, len(overloads) == 1)) == []


def test_the_comparison_notices_each_kind_of_mismatch():
    overload = [{"name": "a"}, {"name": "b", "default": 1}, {"name": "c", "default": 2}, {"name": "d"}]
    assert list(mismatches(inspect.signature(lambda b, a, c=3: None), overload, True)) == [
        "a is not at 0", "b is not at 1", "b is required", "c defaults to 3, not 2", "no d",
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("spelling", "plain"),
    [
        (lambda x: flow.transpose(x, (1, 0)), lambda x: x.T),
        (lambda x: flow.transpose(x, perm=(1, 0)), lambda x: x.T),
        (lambda x: flow.permute(x, dims=(1, 0)), lambda x: x.T),
        (lambda x: flow.reshape(x, shape=(3, 2)), lambda x: x.view(3, 2)),
        (lambda x: flow.flip(x, dims=[0]), lambda x: x.flip(0)),
        (lambda x: flow.tile(x, dims=(2, 1)), lambda x: x.repeat(2, 1)),
        (lambda x: flow.add([x, x, x]), lambda x: 3 * x),
        (lambda x: flow.add(inputs=[x, x]), lambda x: 2 * x),
        (lambda x: flow.pow(2, x), lambda x: 2**x),
        (lambda x: flow._C.transpose(flow._C.leaky_relu(-x, 2), (1, 0)), lambda x: -2 * x.T),
        (lambda x: flow.max(x, -x), lambda x: x),
        (lambda x: x.min(other=-x), lambda x: -x),
        (lambda x: flow.argmax(x, 1, None), lambda x: x.argmax(1)),
        (lambda x: flow.argmin(x, None, None, None), lambda x: x.argmin()),
        (lambda x: flow.std(x, 1, None, None), lambda x: x.std(1)),
        (lambda x: flow.var(x, None, None, None), lambda x: x.var()),
        (lambda x: flow.median(x, keepdim=True).values, lambda x: x.median(-1, True).values),
        (lambda x: x.argsort(-1, None), lambda x: x.argsort()),
        (lambda x: x.norm(None), lambda x: x.norm()),
        (lambda x: x.prod([]), lambda x: x.prod()),
        (lambda x: x.topk(1, None).values, lambda x: x.topk(1).values),
        (lambda x: x.to("cpu", flow.int32, True), lambda x: x.int()),
        (lambda x: x.to(other=x.int()), lambda x: x.int()),
        (lambda x: flow.arange(None, 3), lambda x: flow.arange(3)),
        (lambda x: flow.randint(1, (2, 3)), lambda x: x.long() * 0),
        (lambda x: flow.randint(high=1, size=(2, 3)), lambda x: x.long() * 0),
    ],
)
def test_each_overload_is_understood(spelling, plain):
    x = flow.arange(1.0, 7.0).reshape(2, 3)
    assert (spelling(x).dtype, spelling(x).tolist()) == (plain(x).dtype, plain(x).tolist())
