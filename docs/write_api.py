"""Write `api.md`, `options.md` and `layers.md` from the package's declarations. `make api` runs it."""

import inspect
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import one_embedding as flow
from one_embedding import torch, train
from one_embedding._options import flag
from one_embedding.train.defaults import Facts, with_defaults
from one_embedding.train.models import MODELS, RETRIEVERS
from one_embedding.train.models.sequences import SequenceShape
from one_embedding.train.options import Settings, options_by_topic
from one_embedding.train.retrieval.defaults import with_defaults as retrieval_defaults

INTRODUCTION = """# API

Only the names on this page are public. Arguments and results are OneFlow 0.9's, [with these differences](oneflow.md),
and otherwise PyTorch's. `help()` has more on each one. Below, `flow` is `one_embedding`, and the names of
`flow.one_embedding` can also be imported from the package's top. `make api` generates this page.
"""
OPTIONS_INTRODUCTION = """# Options of `train`

`train.fit` takes each of these as a keyword, with underscores. `--config FILE` reads them from TOML, or from JSON if
the name ends in `.json`, and flags win over it. [Training](training.md), [Data](data.md), [Stores](stores.md) and
[Tables](tables.md) explain what they do. `make api` generates this page."""
LAYERS_INTRODUCTION = """# The layers of each model

These are the sizes that [each model](models.md) has by default. The first layers grow with the data, and are shown for
Criteo's 13 numbers and 26 id columns. `din` is given one history, and `mmoe` two labels. [Bins](models.md#features) add
a field for each number, and rates add two numbers for each id column. `make api` generates this page."""


def namespaces(path, module):
    yield path, module
    for name in module.__all__:
        if inspect.ismodule(value := getattr(module, name)):
            yield from namespaces(f"{path}.{name}", value)


def parameter_words(value, is_method):
    def shown(one):
        default = "default_generator" if one.default is flow.default_generator else repr(one.default)
        stars = {one.VAR_POSITIONAL: "*", one.VAR_KEYWORD: "**"}.get(one.kind, "")
        return stars + one.name + ("" if one.default is one.empty else f"={default.replace('oneflow.', '')}")

    listed = list(inspect.signature(value).parameters.values())[is_method:]
    words, kinds = list(map(shown, listed)), [one.kind for one in listed]
    if inspect.Parameter.KEYWORD_ONLY in kinds and inspect.Parameter.VAR_POSITIONAL not in kinds:
        words.insert(kinds.index(inspect.Parameter.KEYWORD_ONLY), "*")
    return words


def is_call(value):
    return inspect.isroutine(value) or (inspect.isclass(value) and value is not flow.Size)


def entry(name, value, is_method=False):
    parameters = f"({', '.join(parameter_words(value, is_method))})" if is_call(value) else ""
    summary = (inspect.getdoc(value) or "").partition("\n\n")[0].replace("\n", " ")
    return f"- `{name}{parameters}`{': ' * bool(summary)}{summary}"


def members(kind, described):
    """Yield the class's own documented members, and those of any base that has no entry."""
    bases = [base for base in kind.__mro__ if base.__module__.startswith("one_embedding")]
    own = {name for base in bases if base is kind or id(base) not in described for name in vars(base)}
    for name in sorted(name for name in own if not name.startswith("_")):
        value, stored = getattr(kind, name), inspect.getattr_static(kind, name)
        if (inspect.isroutine(value) or isinstance(value, property)) and value.__doc__:
            yield name, value, inspect.isfunction(stored)


def section(path, module, described, classes):
    lines, repeated = [f"## `{path}`", ""], []
    for name in module.__all__:
        value = getattr(module, name)
        if not (inspect.isroutine(value) or inspect.isclass(value)) or described.setdefault(id(value), path) != path:
            repeated += [name] * (not inspect.ismodule(value))
            continue
        lines.append(entry(name, value))
        if inspect.isclass(value) and value is not flow.Tensor:
            lines += [f"    {entry(*member)}" for member in members(value, classes)]
    return lines + ["", f"Also: {', '.join(f'`{name}`' for name in repeated)}."] * bool(repeated)


def tensor_section(described):
    own, functions, in_place = [], [], []
    for name, value, is_method in members(flow.Tensor, ()):
        if id(value) in described:
            functions.append(f"`{name}`")
        elif name.endswith("_") and callable(getattr(flow.Tensor, name[:-1], None)):
            in_place.append(f"`{name}`")
        else:
            own.append(entry(name, value, is_method))
    return [
        "## `flow.Tensor`",
        "",
        *own,
        "",
        f"As the functions: {', '.join(functions)}.",
        "",
        f"In place: {', '.join(in_place)}.",
    ]


def spaces():
    found = [*namespaces("flow", flow), ("one_embedding.train", train), ("one_embedding.torch", torch)]
    return sorted(found, key=lambda pair: (pair[1] is not flow.one_embedding, pair[1] is flow._C))


def page():
    classes = {id(value) for _, module in spaces() for value in map(vars(module).get, module.__all__)}
    described = {}
    sections = [section(path, module, described, classes) for path, module in spaces()]
    return "\n".join(
        [
            INTRODUCTION,
            *("\n".join(lines).replace("\n\n\n", "\n\n") + "\n" for lines in [*sections, tensor_section(described)]),
        ]
    )


def option_row(declared):
    usage = " ".join(filter(None, [declared.flag, declared.metavar]))
    meaning = re.sub(r"--[\w-]+|\S+\|\S+(?=,)", r"`\g<0>`", declared.help)
    cells = (cell.replace("|", "\\|") for cell in (f"`{usage}`", declared.default_text, meaning))
    return f"| {' | '.join(cells)} |"


def table(header, rows):
    return "\n".join([f"| {' | '.join(header)} |", "|---" * len(header) + "|", *rows])


def options_page():
    tables = [
        f"## {title}\n\n" + table(["Option", "Default", "Meaning"], [option_row(declared) for _, declared in options])
        for title, options in options_by_topic().items()
    ]
    return "\n\n".join([OPTIONS_INTRODUCTION, *tables]) + "\n"


def model_section(name, network, settings):
    defaults = {"hidden": getattr(network, "hidden", None), "cross_layers": getattr(network, "cross_layers", None)}
    defaults |= {key: getattr(settings, key) for key in ("dim", "hidden", "blocks", "heads") if getattr(settings, key)}
    if name == "lr":
        del defaults["dim"]  # its rows are one weight wide
    flags = [f"`{flag(key)} {','.join(map(str, np.atleast_1d(value)))}`" for key, value in defaults.items() if value]
    weights = dict(network.named_parameters())
    rows = [f"| `{key}` | {' x '.join(map(str, x.shape))} |" for key, x in weights.items() if x.ndim > 1]
    total = sum(x.numel() for x in weights.values())
    sizes = [f"Defaults: {', '.join(flags)}."] if flags else []
    text = " ".join([*inspect.getdoc(network).split(), *sizes, f"Dense weights: {total:,}."])
    return f"## `{name}`\n\n{text}\n\n{table(['Matrix', 'Outputs x inputs'], rows)}"


def layers_page():
    sections, one_pass = [], Facts(rows=10**8, has_validation=False, values=10**7)
    for name, make in MODELS.items():
        settings = with_defaults(Settings(model=name, rates=[]), SimpleNamespace(ids=[]), one_pass)
        shape = train.Shape(13, 26, settings.dim, 1 + (name == "mmoe"), int(name == "din"), hidden=settings.hidden)
        sections.append(model_section(name, make(shape), settings))
    for name, make in RETRIEVERS.items():
        settings = retrieval_defaults(Settings(model=name), refit=True)
        shape = SequenceShape(settings.dim, settings.history_length, settings.dropout, settings.blocks, settings.heads)
        sections.append(model_section(name, make(shape), settings))
    return "\n\n".join([LAYERS_INTRODUCTION, *sections]) + "\n"


PAGES = {"api.md": page, "options.md": options_page, "layers.md": layers_page}

if __name__ == "__main__":
    for file_name, make_page in PAGES.items():
        Path(__file__).with_name(file_name).write_text(make_page())
