"""Deciding whether, and in what layout, a table can take a snapshot's rows."""

from ..rows import UNNAMED, RowLayout
from ..snapshots import smart_decay
from ..snapshots.snapshot import RowSource
from ..spec import TableSpec


def state_conflict(holder: str, held: tuple[str, ...], wanted: tuple[str, ...]) -> ValueError:
    return ValueError(
        f"{holder} holds another optimizer's state ({', '.join(held)}), while this optimizer keeps "
        f"{', '.join(wanted) or 'none'}. Use the same kind of optimizer, or keep only the weights with "
        "load_snapshot(name, reset_state=True)."
    )


def with_unpacked_steps(
    spec: TableSpec, source: RowSource, optimizer_state: tuple[str, ...] | None, stated_width: int
) -> RowSource:
    """Recognise OneFlow's SmartDecayAdam rows by their width, if the table has a reason to expect it."""
    saved = source.description
    expected = optimizer_state == smart_decay.FIELDS or (optimizer_state is None and stated_width == saved.dim)
    if expected and not saved.dim_is_known and saved.dim == smart_decay.packed_width(spec.dim):
        return smart_decay.Unpacked(source, spec.dim)
    return source


def layout_for_loading(
    spec: TableSpec, source: RowSource, optimizer_state: tuple[str, ...] | None, reset_state: bool, stated_width: int
) -> RowLayout:
    """Return the layout of the part of the source's rows to keep.

    `optimizer_state` is None until an optimizer exists. `stated_width` is the store options' `storage_dim`.
    """
    saved = source.description
    layout = saved.layout
    if not saved.dim_is_known:
        # Only the width is on record, so it must be one that this table has a reason to expect.
        expected = {spec.dim, stated_width, spec.dim * (1 + len(optimizer_state or ()))}
        if saved.dim not in expected or saved.dim % spec.dim:
            raise ValueError(
                f"{source.label} has rows of width {saved.dim}, but the table {spec.name!r} has embedding_dim="
                f"{spec.dim}. If the rest of each row is optimizer state, pass storage_dim={saved.dim} in the store "
                f"options; otherwise create the table with embedding_dim={saved.dim}."
            )
        layout = RowLayout(spec.dim, (UNNAMED,) * (saved.dim // spec.dim - 1))
    elif saved.dim != spec.dim:
        raise ValueError(
            f"{source.label} was saved with embedding_dim={saved.dim}, but the table {spec.name!r} has embedding_dim="
            f"{spec.dim}. Create the table with embedding_dim={saved.dim}, or load another snapshot."
        )
    if saved.key_space not in (None, spec.key_space):
        raise ValueError(
            f"{source.label} was saved with key_space={saved.key_space!r}, so the same ids would find other rows in "
            f"the table {spec.name!r}. Create the table with key_space={saved.key_space!r}."
        )
    if reset_state:
        return RowLayout(spec.dim, (), saved.row_dtype)
    if optimizer_state is not None and not layout.state_suits(optimizer_state):
        raise state_conflict(source.label, layout.state, optimizer_state)
    return layout
