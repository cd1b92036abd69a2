"""The back ends agree with their protocols in what mypy does not compare: parameters' names and defaults."""

import inspect

import pytest

from one_embedding.kernels import backend
from one_embedding.kernels.protocols import CounterLike, GrowingArrayLike, HostKernels, Kernels

BACK_ENDS = pytest.mark.parametrize(("name", "protocol"), [("cpu", HostKernels), ("cuda", Kernels)])


def calls(protocol):
    return {name: call for name, call in inspect.getmembers(protocol, inspect.isfunction) if not name.startswith("_")}


def parameters(call):
    listed = inspect.signature(getattr(call, "py_func", call)).parameters.values()
    return [(one.name, one.kind, one.default) for one in listed if one.name != "self"]


@BACK_ENDS
def test_the_protocol_lists_all_that_a_back_end_offers(name, protocol):
    assert set(backend(name).__all__) == {*calls(protocol), *Kernels.__annotations__}


@BACK_ENDS
def test_twins_take_the_same_parameters_in_the_same_order(name, protocol):
    kernels = backend(name)
    for ours, declared in (kernels, protocol), (kernels.GrowingArray, GrowingArrayLike), (kernels.Counter, CounterLike):
        for call_name, call in calls(declared).items():
            assert parameters(getattr(ours, call_name)) == parameters(call), call_name
