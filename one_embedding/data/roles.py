"""The options that say what a file's columns are."""

from collections.abc import Sequence
from dataclasses import dataclass

from .._options import check_options, one_of, option, whole
from .chunks import Form

TRANSFORMS = ("log", "standard", "none")


def _pairs(name: str, entries: Sequence[str], separator: str) -> dict[str, str]:
    pairs = [entry.partition(separator) for entry in entries]
    if not all(first.strip() and second.strip() for first, _, second in pairs):
        raise ValueError(f"{name} takes pairs of columns, as in a{separator}b, but got {','.join(entries)!r}.")
    return {first.strip(): second.strip() for first, _, second in pairs}


@dataclass(frozen=True)
class Roles:
    """What the user said about the columns. The rest is inferred. A run that starts from another keeps all of it."""

    label: Sequence[str] = option(
        (),
        "The column to predict: 0 to 1, -1/1 or true/false, unless the positive values are named. See --loss.",
        shown_default="label, click or clicked",
        metavar="NAME[=POSITIVE]",
        task="ranking",
    )
    user: str | None = option(None, "For sasrec and two_tower: the column of each event's user.", task="retrieval")
    item: str | None = option(None, "For sasrec and two_tower: the column of each event's item.", task="retrieval")
    dense: Sequence[str] = option((), "Columns to read as numbers, or as vectors of them.")
    sparse: Sequence[str] = option((), "Columns to read as ids.")
    multi: Sequence[str] = option((), "Columns of lists, as in a|b|c, whose rows are averaged.")
    ignore: Sequence[str] = option((), "Columns to leave out.")
    time: str | None = option(
        None, "The column of each event's time, which gives its hour and weekday, or orders a user's items."
    )
    weight: str | None = option(None, "The column of each row's weight in the loss and in the metrics.", task="ranking")
    group: str | None = option(None, "Also report the AUC within each value of this column.", task="ranking")
    share: Sequence[str] = option((), "The values of A use the rows of B.", metavar="A=B", task="ranking")
    history: Sequence[str] = option(
        (),
        "A list of earlier items, oldest first, that uses the rows of the column ITEM.",
        metavar="HIST:ITEM",
        task="ranking",
    )
    names: Sequence[str] = option((), "The columns of files that have no header.")
    no_header: bool = option(False, "The first line is data.")
    fields: int | None = option(
        None,
        "For libsvm and libffm: the number of fields. 1 reads a libsvm row as one bag.",
        check=whole(1),
        task="ranking",
    )
    dense_transform: str = option("log", "How numbers are scaled: log, standard or none.", check=one_of(TRANSFORMS))

    def __post_init__(self) -> None:
        check_options(self)

    @property
    def positives(self) -> dict[str, list[str] | None]:
        positives: dict[str, list[str] | None] = {}
        for name, equals, value in (entry.partition("=") for entry in self.label):
            earlier = positives.get(name.strip())
            positives[name.strip()] = [*(earlier or ()), value.strip()] if equals else earlier
        return positives

    @property
    def shared(self) -> dict[str, str]:
        return _pairs("--share", self.share, "=")

    @property
    def histories(self) -> dict[str, str]:
        return _pairs("--history", self.history, ":")

    @property
    def form(self) -> Form:
        known = [*self.dense, *self.sparse, *self.multi, *self.ignore, *filter(None, [self.time, self.user])]
        has_header = False if self.no_header else None
        return Form(
            [*self.positives, *filter(None, [self.item])], self.names, known, has_header, self.fields, self.ignore
        )
