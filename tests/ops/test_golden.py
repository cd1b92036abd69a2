"""Operators against OneFlow's own outputs."""

import numpy as np
import pytest

import one_embedding as flow
from tests.support import assert_close, by_name, golden

OFFERED = {
    "_C.fused_cross_feature_interaction",
    "nn.FusedMLP",
    "_C.fused_dot_feature_interaction",
    "roc_auc_score",
    "equal",
    "eq",
    "max",
    "min",
    "argmax",
}
CASES = [case for case in golden("ops.json")["cases"] if case["op"] in OFFERED]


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
    tensor = flow.tensor(array_of(node))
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


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["op"])
def test_matches_oneflow(case):
    function, floats = by_name(case["op"]), []
    if "init" in case:
        function = function(**case["init"]).train(case["training"])
        function.load_state_dict(decode(case["state"], []))
    result = function(*decode(case["args"], floats), **decode(case["kwargs"], floats))
    if case.get("note", "").startswith("UPSTREAM BUG"):
        assert result.item() == float(case["note"].split()[-1].rstrip("."))
        return
    assert_matches(result, case["output"])
    if "grad_output" in case:
        result.backward(flow.tensor(array_of(case["grad_output"])))
        assert_matches([tensor.grad for tensor in floats], case["input_grads"])
        for name, gradient in case.get("param_grads", {}).items():
            assert_matches(getattr(function, name).grad, gradient)
