"""What a finished retrieval run keeps beside its weights."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..._io.attachments import Attachments, attachment_of, table_of
from ...data.events import descriptions, histories
from ...data.events.descriptions import Descriptions
from ...data.events.histories import Histories
from ..run import Run
from .catalogue import Catalogue

KEPT_ITEMS = 4096  # of each user: the latest ones


@dataclass(frozen=True)
class Kept:
    catalogue: Catalogue
    histories: Histories
    descriptions: Mapping[str, Descriptions]

    @classmethod
    def of(cls, run: Run, attachments: Attachments) -> "Kept":
        folder = run.folder
        return cls(
            Catalogue.stored(attachments, run.settings.dim, folder),
            Histories.of_table(table_of(attachments, "histories", histories.COLUMNS, folder)),
            {
                role: Descriptions(table_of(attachments, role, descriptions.COLUMNS, folder))
                for role in run.descriptions
            },
        )

    def attachments(self) -> Attachments:
        tables = {"catalogue": self.catalogue.table, "histories": self.histories.to_table()}
        tables |= {role: own.table for role, own in self.descriptions.items()}
        return {name: attachment_of(table) for name, table in tables.items()}
