"""The manual and the examples stay true."""

import ast
import itertools
import json
import re
import runpy
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import typer.main

import one_embedding as flow
from benchmarks.servers import serving
from one_embedding import cli, train
from one_embedding._options import options_of
from one_embedding.cli.help import EXAMPLES
from one_embedding.train.options import SECTIONS
from tests.commands import Command
from tests.retrieval import conftest as retrieval

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def test_the_example_learns_and_reloads(capsys):
    runpy.run_path(str(ROOT / "examples/train_table.py"), run_name="__main__")
    assert capsys.readouterr().out == "rows 1000, AUC 1.00\n"


def test_the_two_stages_example_ranks_by_the_request(capsys):
    runpy.run_path(str(ROOT / "examples/two_stages.py"), run_name="__main__")
    on_phone, on_desktop = (ast.literal_eval(line.split(" ", 1)[1]) for line in capsys.readouterr().out.splitlines())
    assert len(on_phone) == 3 and max(on_phone.values()) < 50 < min(on_desktop.values())
    assert all(25 < item < 65 for item in [*on_phone, *on_desktop])


def test_the_torchrec_example_learns_and_reloads(capsys):
    pytest.importorskip("torchrec", reason="make bench installs it")
    runpy.run_path(str(ROOT / "examples/torchrec_dlrm.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 0.9


def blocks(page, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL))


def commands(page):
    return commands_in(blocks(page, "sh"))


def commands_in(script):
    lines = script.replace("\\\n", "").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


@pytest.fixture(scope="module")
def readers_files(tmp_path_factory):
    """The files that the pages suppose their reader to have."""
    folder = tmp_path_factory.mktemp("reader")
    for seed, name in enumerate(["train.tsv.gz", "test.tsv.gz", "new.tsv"]):
        Command()("synth", folder / name, "--rows", 300, "--seed", seed)
    rows = "".join(f"{n},{n % 3 // 2},u{n % 7},{n % 5},{n % 4}.5,a|{n % 2}\n" for n in range(300))
    for name in ("clicks.csv", "new.csv", "logs/monday/0.csv", "logs/tuesday/0.csv"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("request_id,clicked,user,item,price,tags\n" + rows)
    for seed, name in enumerate(["events.csv", "next-events.csv"]):
        retrieval.make_events(40, 40, seed).rename(columns={"step": "at"}).to_csv(folder / name, index=False)
    retrieval.make_items(40).to_csv(folder / "items.csv", index=False)
    return folder


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```" in page.read_text()], ids=lambda page: str(page.relative_to(ROOT))
)
def test_a_pages_commands_and_code_run(page, readers_files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(readers_files, tmp_path / "reader"))
    if page.parent.name == "guides":
        runpy.run_path(str(ROOT / "examples/sample_data.py"))["write_files"](Path(), rows=1000, users=40)
    names = {}
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "python":
            exec(code, names)
        for program, *args in commands_in(code) if language == "sh" else ():
            if program == "one-embedding" and args[0] not in ("run", "serve") and not {"cuda", "--follow"} & {*args}:
                Command().text(*itertools.takewhile(lambda word: word != "|", args))


def test_the_readme_goes_from_a_log_to_an_answer(readers_files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(readers_files, tmp_path / "reader"))
    lines = commands(PAGES[0])
    *preparing, serve, curl = lines[[words[0] for words in lines].index("curl") - 3 :][:4]
    for _, *args in preparing:
        Command().text(*args)
    with serving(*serve[2:-1]) as server:
        own_port = [word.replace("127.0.0.1:8000", server.url) for word in curl]
        reply = json.loads(subprocess.check_output([*own_port, "--noproxy", "*"]))
    assert reply["prediction"] == pytest.approx(flow.load_model("ctr").predict(json.loads(curl[-1])), abs=1e-6)


def test_commands_that_need_a_gpu_a_launcher_or_a_script_are_spelled_right():
    lines, program = [words for page in PAGES for words in commands(page)], typer.main.get_command(cli.app)
    calls = [words[words.index("one-embedding") + 1 :] for words in lines if "one-embedding" in words]
    assert len(calls) > 15
    calls += map(str.split, EXAMPLES.values())
    for name, *args in calls:
        command = program.commands[name].commands[args[0]] if name == "table" else program.commands[name]
        known = {flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)}
        assert name == "run" or {arg for arg in args if arg.startswith("--")} <= known
    targets = set(re.findall(r"(?:`|^)make ([\w-]+)", "".join(page.read_text() for page in PAGES), re.MULTILINE))
    assert targets == set(re.search(r"PHONY: (.*)", (ROOT / "Makefile").read_text())[1].split())


def test_links_lead_somewhere():
    links = [page.parent / link for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert set(PAGES[1:]) <= {link.resolve() for link in links}
    assert [link for link in links if not link.exists()] == []
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)", page.read_text()):
            titles = re.findall(r"^#+ (.*)", (page.parent / (target or page.name)).read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_the_reference_is_current_and_lists_every_public_name():
    text = (ROOT / "docs/api.md").read_text()
    writer = runpy.run_path(str(ROOT / "docs/write_api.py"))
    for name, make_page in writer["PAGES"].items():
        assert (ROOT / "docs" / name).read_text() == make_page(), "Run make api."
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


def test_help_has_the_common_options_first_an_example_and_no_type_for_a_switch():
    for example in EXAMPLES.values():
        words = example.split()
        text = Command().text(*words[: 1 + (words[0] == "table")], "--help")
        assert "bool" not in text.lower() and f"one-embedding {example}" in " ".join(text.split())
    text = Command().text("train", "--help")
    assert text.index("--model") < text.index("--dense") < text.index("--heads")


def test_fits_help_lists_each_option_once():
    listed = re.findall(r"^ {4}(\w+): ", train.fit.__doc__, re.MULTILINE)
    assert sorted(listed) == sorted(one.name for section in SECTIONS.values() for one in options_of(section))


def test_a_warning_is_shown_once_and_on_its_own_line(capsys):
    with cli.output.ProgressBar() as progress:
        progress.note("Warning: a"), progress.note("Warning: b"), progress.note("Warning: a")
    cli.output.show({"warnings": ["c", "d"]}, as_json=False)
    assert capsys.readouterr() == ("Warning: c\nWarning: d\n", "Warning: a\nWarning: b\n")
