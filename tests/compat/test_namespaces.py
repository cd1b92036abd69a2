"""Each public namespace can be imported by its dotted path, wherever its file is."""

import subprocess
import sys

import pytest

import one_embedding as flow
from tests.released import interface

NAMESPACES = [
    path.replace("flow", "one_embedding", 1)
    for path, _ in interface._reference["spaces"]()
    if path.startswith("flow.") and path in interface.recorded()
]
IMPORT_EACH = """
import functools, importlib, sys
import one_embedding

top, *paths = sys.argv[1:]
if top == "oneflow":
    one_embedding.compat.install()
for path in paths:
    parts = path.split(".")[1:]
    module = importlib.import_module(".".join([top, *parts]))
    assert module is functools.reduce(getattr, parts, one_embedding) is importlib.import_module(path), path
    assert module is sys.modules[module.__spec__.name], path
ours = {id(module): module.__file__ for name, module in sys.modules.items() if name.startswith((top, "one_embedding"))}
assert len(ours) == len(set(ours.values())), "a file was loaded twice"
"""


def run(program, *arguments):
    subprocess.run([sys.executable, "-c", program, *arguments], check=True)


@pytest.mark.parametrize("top", ["one_embedding", "oneflow"])
def test_every_recorded_namespace_imports_by_its_path(top):
    assert {"one_embedding.env", "one_embedding.boxing.nccl", "one_embedding.nn.functional"} <= set(NAMESPACES)
    run(IMPORT_EACH, top, *reversed(NAMESPACES), "one_embedding.train")  # each submodule before its package


def test_import_statements_reach_the_namespaces_in_compat():
    run("""
import one_embedding.boxing.nccl, one_embedding.env
from one_embedding.amp import GradScaler
from one_embedding.compat import amp, boxing, env
assert (one_embedding.env, one_embedding.boxing.nccl, GradScaler) == (env, boxing.nccl, amp.GradScaler)
""")


def test_an_absent_submodule_of_an_alias_is_named_as_it_was_written():
    with pytest.raises(ModuleNotFoundError, match=r"'one_embedding\.boxing\.absent'"):
        __import__("one_embedding.boxing.absent")


def test_train_and_torch_are_imported_on_first_use_only():
    run("""
import sys
import one_embedding as flow
exec("from one_embedding import *", {})
assert not {"torch", "one_embedding.torch", "one_embedding.train"} & set(sys.modules)
assert not {"torch", "train"} & set(flow.__all__)
assert flow.train.fit and flow.torch.Embedding
""")


def test_the_top_has_no_accidental_names():
    unlisted = {name for name in vars(flow) if not name.startswith("_")} - set(flow.__all__)
    assert {name for name in unlisted if f"one_embedding.{name}" not in sys.modules} == set()
