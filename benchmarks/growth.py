"""How a table's size shows in its steps."""

import statistics

from . import lookup, memory
from .harness import isolated
from .results import Result


def results(rounds):
    for dim, rule in lookup.SETTINGS:
        pairs = [[isolated(lookup.ours, dim, rule, share)[0] for share in (1, 0.1)] for _ in range(rounds)]
        whole, tenth = map(statistics.median, zip(*pairs, strict=True))
        title = f"Lookup on all rows, dim {dim}, {lookup.RULES[rule]}"
        yield Result(title, "ms", whole, "a tenth of them", tenth, 1.5, at_most=True)
    slowest = max(isolated(memory.growing_table, name)[2] for name in memory.OPTIMIZERS)
    yield Result("Slowest step while growing to 20M rows", "s", slowest, "the bound", 1, 1, at_most=True)
