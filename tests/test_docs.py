"""The manual and the examples stay true."""

import json
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main

import one_embedding as flow
from one_embedding import cli, train

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_example_learns_and_reloads(capsys):
    runpy.run_path(str(ROOT / "examples/train_table.py"), run_name="__main__")
    assert capsys.readouterr().out == "rows 1000, AUC 1.00\n"


def test_the_torchrec_example_learns_and_reloads(capsys):
    pytest.importorskip("torchrec", reason="make bench installs it")
    runpy.run_path(str(ROOT / "examples/torchrec_dlrm.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 0.9


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_a_pages_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if page.name == "serving.md":
        script = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL))
        for line in script.replace("\\\n", "").splitlines():
            subprocess.run([sys.executable, "-m", "one_embedding", *shlex.split(line, comments=True)[1:]], check=True)
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), {})


def test_links_lead_somewhere():
    links = [page.parent / link for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert set(PAGES[1:]) <= set(links)
    assert [link for link in links if not link.exists()] == []


def test_the_reference_is_current_and_lists_every_public_name():
    text = (ROOT / "docs/api.md").read_text()
    assert text == runpy.run_path(str(ROOT / "docs/write_api.py"))["page"](), "Run make api."
    spaces = flow, flow.nn, flow.nn.functional, flow.nn.init, flow.nn.utils, flow.optim, flow.autograd, flow._C, train
    assert {name for space in spaces for name in space.__all__} - set(re.findall(r"\w+", text)) == set()


def test_the_manual_lists_every_flag():
    def flags(command):
        own = [flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")]
        return own + [flag for child in getattr(command, "commands", {}).values() for flag in flags(child)]

    mentioned = set(re.findall(r"--[\w-]+", "".join(page.read_text() for page in PAGES)))
    assert set(flags(typer.main.get_command(cli.app))) - mentioned == set()


def test_the_published_keys_are_right():
    vectors = re.findall(r"\| `(\w+)` \| `(.+)` \| (-?\d+) \|", (ROOT / "docs/tables.md").read_text())
    assert len(vectors) == 4
    for feature, value, key in vectors:
        assert flow.hash_keys(feature, [json.loads(value)])[0] == int(key)
