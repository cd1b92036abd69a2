"""The options that say how a text file is written."""

import codecs
from dataclasses import dataclass

from .._options import check_options, option


def _is_a_separator(text: str) -> str | None:
    if isinstance(text, str) and text and set(text).isdisjoint('"\r\n\0'):
        return None
    return "one or more characters, and neither a quote nor a line break"


def _is_an_encoding(name: str) -> str | None:
    try:
        "a".encode(name)
    except (LookupError, TypeError):
        return "the name of an encoding, such as utf-16, cp1252 or shift_jis"
    return None


@dataclass(frozen=True)
class Reading:
    """A run keeps these as the defaults for its later files."""

    separator: str | None = option(
        None,
        "What stands between a row's values. Escapes such as \\t and \\x01 work.",
        shown_default="a tab, comma, semicolon or bar, whichever fits",
        check=_is_a_separator,
        metavar="TEXT",
    )
    encoding: str = option("utf-8", "Of text files.", check=_is_an_encoding, metavar="NAME")
    decimal_comma: bool = option(False, "Numbers in CSV and TSV files are written as 1,5.")
    list_separator: str = option("|", "What stands between a list's entries.", check=_is_a_separator, metavar="TEXT")

    def __post_init__(self) -> None:
        for name in ("separator", "list_separator"):
            text = getattr(self, name)
            if isinstance(text, str) and text.startswith(("\\t", "\\x", "\\0", "\\u")):
                object.__setattr__(self, name, codecs.decode(text, "unicode_escape"))
        check_options(self)
