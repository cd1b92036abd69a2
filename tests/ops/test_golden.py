"""Operators against OneFlow's own outputs."""

import json

import numpy as np
import pytest

import one_embedding as flow
from tests import support
from tests.support import assert_close, by_name, golden

CASES = golden("ops.json")["cases"]
UPSTREAM_BUGS = [case for case in CASES if case.get("note", "").startswith("UPSTREAM BUG")]


def array_of(node):
    return np.array([float(v) if isinstance(v, str) else v for v in node["data"]], node["dtype"]).reshape(node["shape"])


def decode(node, floats):
    if isinstance(node, list):
        return [decode(item, floats) for item in node]
    if not isinstance(node, dict):
        return node
    if "flow_dtype" in node:
        return getattr(flow, node["flow_dtype"])
    if "data" not in node:
        return {name: decode(item, floats) for name, item in node.items()}
    tensor = flow.tensor(array_of(node), device=support.device)
    if tensor.is_floating_point():
        floats.append(tensor.requires_grad_())
    return tensor


def assert_matches(found, node):
    if isinstance(node, list):
        for part, wanted in zip(found, node, strict=True):
            assert_matches(part, wanted)
    elif isinstance(node, dict):
        assert (list(found.shape), found.numpy().dtype) == (node["shape"], node["dtype"])
        assert_close(found.numpy(), array_of(node))
    else:
        assert found is node


@pytest.mark.parametrize("case", UPSTREAM_BUGS, ids=lambda case: case["op"])
def test_is_right_where_oneflow_is_wrong(case, device):
    result = by_name(case["op"])(*decode(case["args"], []), **decode(case["kwargs"], []))
    assert result.reshape(-1).tolist() == np.ravel(json.loads(case["note"].rpartition(" is ")[2].rstrip("."))).tolist()


def marked(case):
    if case not in UPSTREAM_BUGS:
        return case
    return pytest.param(case, marks=pytest.mark.xfail(reason=case["note"], raises=AssertionError, strict=True))


@pytest.mark.parametrize("case", list(map(marked, CASES)), ids=lambda case: case["op"])
def test_matches_oneflow(case, device):
    function, floats = by_name(case["op"]), []
    if "training" in case:
        function = function(**case.get("init", {})).train(case["training"]).to(device)
        function.load_state_dict(decode(case.get("state", {}), []))
    result = function(*decode(case["args"], floats), **decode(case["kwargs"], floats))
    assert_matches(result, case["output"])
    for position, field in enumerate(case.get("output_fields", [])):
        assert getattr(result, field) is result[position]
    if "state_after" in case:
        assert function.state_dict().keys() == case["state_after"].keys()
        assert_matches(
            [function.state_dict()[name] for name in case["state_after"]], list(case["state_after"].values())
        )
    if "grad_output" in case:
        result.backward(flow.tensor(array_of(case["grad_output"]), device=device))
        assert_matches([tensor.grad for tensor in floats], case["input_grads"])
        for name, gradient in case.get("param_grads", {}).items():
            assert_matches(getattr(function, name).grad, gradient)
