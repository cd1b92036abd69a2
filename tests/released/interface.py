"""The record of public names, parameters and flags. `make api` adds to it, and refuses to take anything out."""

import inspect
import runpy
from pathlib import Path

import typer.main

from one_embedding import cli

RECORD = Path(__file__).with_name("interface.tsv")
_reference = runpy.run_path(str(Path(__file__).parents[2] / "docs/write_api.py"))


def _words(value, is_method=False):
    return _reference["parameter_words"](value, is_method) if _reference["is_call"](value) else []


def _python_names():
    seen = set()
    for path, module in _reference["spaces"]():
        for name in module.__all__:
            yield f"{path}.{name}", _words(value := getattr(module, name))
            if inspect.isclass(value) and value not in seen:
                seen.add(value)
                for member, found, is_method in _reference["members"](value, ()):
                    yield f"{path}.{name}.{member}", _words(found, is_method)


def _commands(path, command):
    def word(parameter, name):
        return name if parameter.required else f"{name}={parameter.default!r}"

    options = [one for one in command.params if one.param_type_name == "option"]
    arguments = [word(one, one.name) for one in command.params if one not in options]
    yield path, [*arguments, "*", *(word(one, flag) for one in options for flag in one.opts + one.secondary_opts)]
    for name, child in getattr(command, "commands", {}).items():
        yield from _commands(f"{path} {name}", child)


def current():
    return dict([*_python_names(), *_commands("one-embedding", typer.main.get_command(cli.app))])


def recorded():
    return {name: words for name, *words in (line.split("\t") for line in RECORD.read_text().splitlines())}


def _in_order(words):
    """Return the parameters that a caller may give by position."""
    stars = [place for place, word in enumerate(words) if word.startswith("*")]
    return [word.partition("=")[0] for word in words[: min(stars, default=None)]]


def breaks(old, new):
    """Yield what a program that was written against `old` could trip over."""
    for name, before in old.items():
        if name not in new:
            yield f"{name} is gone"
            continue
        now, placed = new[name], _in_order(before)
        kept = {*now, *(word.partition("=")[0] for word in now), "*"}
        yield from (f"{name} has lost or changed {word}" for word in before if word not in kept)
        yield from (f"{name} now needs {word}" for word in now if not {"=", "*"} & set(word) and word not in before)
        takes_more = any(word[:1] == "*" != word[1:2] and word != "*" for word in before)
        if _in_order(now)[: None if takes_more else len(placed)] != placed:
            yield f"{name} takes its parameters in another order"


if __name__ == "__main__":
    if broken := list(breaks(recorded(), current())):
        raise SystemExit("\n".join(broken))
    RECORD.write_text("".join("\t".join([name, *words]) + "\n" for name, words in sorted(current().items())))
