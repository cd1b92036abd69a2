"""What a back end offers, and each call's contract. The modules `cpu` and `cuda` themselves satisfy these protocols.

A kernel's own file says how it works, and what is true of that back end alone.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from .arrays import Array
from .masks import Mask
from .parameters import DenseUpdate


class GrowingArrayLike(Protocol):
    """A `(rows, width)` array that starts as zeros and can grow. Growth makes earlier views of `array` invalid."""

    array: Array
    row_bytes: int

    def reserve(self, rows: int, used: int, hint: int = 0, most: int = 2**63) -> None:
        """Make room for `rows` rows, keeping the first `used`. Spare room may reach `hint`, but never passes `most`."""

    def widen(self, used: int, tail: Array) -> None:
        """Append the values `tail` to each of the first `used` rows."""

    def release_before(self, row: int) -> None:
        """Allow the memory of the rows before `row` to go back to the system. They must not be read again."""


class CounterLike(Protocol):
    """A number that kernels raise, in `array`. The host can ask for bounds on it, which seldom wait for a GPU."""

    array: Array

    @property
    def at_least(self) -> int:
        """A lower bound."""

    def at_most(self, wanted: int) -> int:
        """Return an upper bound. It waits for a better one only while that is above `wanted`."""

    def exactly(self) -> int:
        """Wait for the number, and return it."""

    def add(self, amount: int) -> None:
        """Raise the number from the host."""

    def may_have_risen(self, by: int) -> None:
        """Note that a kernel was started that adds at most this much."""


class Kernels(Protocol):
    """The calls that every back end has."""

    STEPS_AHEAD: int  # the batches of new keys for which a table keeps room
    ERASING_LEAVES_MARKS: bool  # whether an erased key goes on taking up an entry of the index

    def GrowingArray(self, rows: int, width: int, dtype: DTypeLike) -> GrowingArrayLike:
        """Return a growing array on this device."""

    def Counter(self) -> CounterLike:
        """Return a counter on this device, at zero."""

    # Memory, and the ways between the host and the device.

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """Return an uninitialised array on this device."""

    def upload(self, array: Array) -> Array:
        """Return a host array on this device, contiguous."""

    def download(self, array: Array) -> np.ndarray:
        """Wait for an array, and return it on the host."""

    def download_all(self, *arrays: Array) -> list[np.ndarray]:
        """Return several arrays on the host, for the price of one wait."""

    def used(self, array: Array, count: Array) -> Array:
        """Return a part of a padded array that holds all its items in use, without waiting for their count."""

    # Work beside the main computation. A CPU does it at once.

    def mark(self) -> Any:
        """Return something that stands for the work started so far, for `aside`."""

    def aside(self, after: Any = None) -> AbstractContextManager[None]:
        """Work beside the main computation, from a `mark` on."""

    def lending(self, *arrays: Array) -> AbstractContextManager[None]:
        """Work `aside` on the main computation's arrays, between its earlier and its later work."""

    def settle(self) -> None:
        """Wait for the work done `aside`."""

    # From a batch of ids to its distinct keys. Position i is of table `table_ids[i % len(table_ids)]`.

    def check_ids(
        self, ids: Array, table_ids: Array, num_tables: int, padding: Array, per_table: bool, fault: Array
    ) -> None:
        """Set `fault` to the kind and the value of a bad id, or to zeros if there is none.

        A table id may be out of range, and an id may be too wide for `per_table`.
        """

    def deduplicate(
        self, ids: Array, table_ids: Array, padding: Array, per_table: bool, keys: Array, count: Array, inverse: Array,
        for_update: bool = False,
    ) -> tuple[Array, Array] | None:  # fmt: skip
        """Write the distinct keys in order of first appearance, and each position's key number (-1 for padding).

        With `for_update`, a GPU may return the results of `group_positions` too, which cost it no extra launch.
        """

    def group_positions(self, inverse: Array, count: Array, starts: Array, positions: Array) -> None:
        """List each key's positions: key `k` has `positions[starts[k]:starts[k + 1]]`.

        `starts` has two more entries than `inverse`. The positions are in batch order, though on a GPU only in
        deterministic mode, since that takes a sort.
        """

    def lowest_tables(self, inverse: Array, table_ids: Array, count: Array, tables: Array) -> None:
        """Set `tables[k]` to the lowest table under which key `k` appears."""

    # The index: a hash table from keys to values that are not negative.

    def new_index(self, capacity: int) -> GrowingArrayLike:
        """Return an empty index with `capacity` entries, of which the caller leaves at least one free."""

    def index_find(self, index: GrowingArrayLike, keys: Array, count: Array, values: Array) -> None:
        """Set `values[i]` to the value of `keys[i]`, or to -1."""

    def index_locate(self, index: GrowingArrayLike, keys: Array, count: Array, values: Array, tally: Array) -> None:
        """`index_find`, and then `count_found`."""

    def count_found(self, slots: Array, count: Array, tally: Array) -> None:
        """Add the number of keys, and of those that have a slot, to `tally`."""

    def index_claim(
        self, index: GrowingArrayLike, size: Array, slot_keys: Array, keys: Array, count: Array, found: Array | None,
        slots: Array,
    ) -> None:  # fmt: skip
        """Give each key its slot. A new one takes slot `size[0]`, which rises, and joins `slot_keys`.

        `found` is what `index_find` said of the keys, if it has been asked.
        """

    def index_assign(self, index: GrowingArrayLike, keys: Array, count: Array, values: Array, previous: Array) -> None:
        """Map each key to its value, and report the value that it had, or -1. A GPU needs distinct keys."""

    def index_erase(self, index: GrowingArrayLike, keys: Array, count: Array, previous: Array) -> None:
        """Remove keys, and report the value that each had, or -1."""

    def index_scan(self, entries: Array, keys: Array, values: Array, count: Array) -> None:
        """List the keys and values in a part of an index's array."""

    # Reading and copying rows.

    def gather(self, values: Array, slots: Array, fresh: Array, inverse: Array, out: Array) -> None:
        """Give each position its key's weights: from `values` if key k has a slot, else `fresh[k]`. Padding gets 0."""

    def read_rows(
        self, keys: Array, count: Array, tables: Array, slots: Array, seed: int, initializers: Array, bounds: Array,
        values: Array, inverse: Array, out: Array,
    ) -> None:  # fmt: skip
        """`gather`, with their `initial_values` for the keys that have no slot."""

    def initial_values(
        self, keys: Array, count: Array, tables: Array, found: Array, seed: int, initializers: Array, bounds: Array,
        state: Array, targets: Array, out: Array,
    ) -> None:  # fmt: skip
        """Write the first row of each key whose `found` is negative: its weights, then the values `state`.

        `initializers[t, c]` describes columns `bounds[c]:bounds[c + 1]` of table t. With no `tables`, every key is of
        table 0. Key i goes to `out[targets[i]]`, or to `out[i]` with no `targets`.
        """

    def copy_rows(self, source: Array, source_rows: Array, target: Array, target_rows: Array) -> None:
        """Set `target[target_rows[i]] = source[source_rows[i]]` where neither is negative. The targets are distinct.

        The arrays are equally wide, with elements of any one type whose rows fill whole 4-byte words.
        """

    def pack_rows(
        self, rows: Array, keys: Array, slots: Array, dim: int, is_bfloat16: bool, salt: int, out: Array,
        overflow: Array,
    ) -> None:  # fmt: skip
        """Set `out[k]` to the stored form of `rows[k]` where `slots[k]` is not negative.

        Sets `overflow` if a row cannot be stored in that form.
        """

    def unpack_rows(self, values: Array, slots: Array, dim: int, is_bfloat16: bool, out: Array) -> None:
        """Set `out[k]` to the weights of row `slots[k]`, if it has one, and as much of its state as fits."""

    # Gradients and optimizer steps.

    def reduce_gradients(
        self, gradients: Array, inverse: Array, count: Array, out: Array, runs: tuple[Array, Array] | None = None
    ) -> None:
        """Set `out[k]` to the sum of the gradients whose `inverse` is k.

        Keys are numbered in order of first appearance. `runs` is what `deduplicate` returned.
        """

    def update_rows(
        self, rule: int, settings: Array, step: int, gradients: Array, starts: Array, positions: Array, count: Array,
        slots: Array, values: Array, usage: Array, diverged: Array,
    ) -> None:  # fmt: skip
        """Apply the sum of `gradients[positions[starts[k]:starts[k + 1]]]` to row `slots[k]`, if any, in one pass.

        With no `starts`, key k's sum is `gradients[k]`. Sets `diverged` on a non-finite result. On the CPU, row-wise
        Adagrad needs such sums, and overwrites them.
        """

    def update_parameters(self, updates: Sequence[DenseUpdate], settings: Array, step: Array) -> None:
        """Take step number `step[0]`, and then add one to it.

        There is at least one update, and no two share weights.
        """

    # A cache's bookkeeping. `cpu/cache.py` describes the policy, and `tallies.py` the `tally`.

    def cache_probe(
        self, keys: Array, count: Array, sources: Array, slots: Array, warm: bool, heat: Array, pins: Array,
        clock: Array, places: Array, absent: Array, tally: Array,
    ) -> None:  # fmt: skip
        """Pin the `slots` that the index gave, and perhaps `warm` them. List the `absent` keys, and their `places`.

        Unless `sources` is empty, a key that is negative there is left out, and its slot becomes -1.
        """

    def cache_remember(
        self, keys: Array, places: Array, salt: int, history: Array, ordered: Array, tally: Array
    ) -> None:
        """Note absent keys in `history`, a lossy table of 16-bit digests.

        `ordered` gets their places, first those of the keys that `history` already held.
        """

    def cache_victims(
        self, slot_keys: Array, heat: Array, states: Array, pins: Array, unused: int, most_hot: int, clock: Array,
        victims: Array, evicted_keys: Array, changed: Array, changed_keys: Array, tally: Array,
    ) -> None:  # fmt: skip
        """Move the clock's hand, for one turn at most, and list the cold, unpinned slots that it passes.

        They are for the absent keys that the `unused` slots cannot take. It also lists the keys of the victims that
        hold a row, and the slots and keys of those whose row has changed.
        """

    def cache_install(
        self, keys: Array, places: Array, used: int, unused: int, victims: Array, first_heat: int, slot_keys: Array,
        heat: Array, states: Array, pins: Array, clock: Array, slots: Array, new_keys: Array, new_slots: Array,
        tally: Array,
    ) -> None:  # fmt: skip
        """Give clean, pinned slots to the first `len(new_keys)` of `places`.

        It takes the `unused` slots from `used` on, and then victims.

        The slots join the batch's `slots`, and are listed with their keys for the index. A recalled key starts warmer.
        """

    def cache_unpin(self, slots: Array, tally: Array, pins: Array) -> None:
        """Take back the pins of a probe, and of the rows installed after it."""

    def cache_mark(self, slots: Array, states: Array) -> None:
        """Note that the rows in `slots`, which are distinct or negative, have changed."""

    def cache_count_new(self, found: Array, sources: Array, tally: Array) -> None:
        """Count the keys that were not `found`, and have a row in `sources`."""

    def cache_copy(
        self, source: tuple[Array, Array], source_rows: Array, target: tuple[Array, Array], target_rows: Array | None,
        count: Array, numbers: Array | None = None,
    ) -> None:  # fmt: skip
        """`copy_rows` for `count` rows of both values and usage. Without `target_rows`, the rows keep their order.

        `numbers` gets, for each target row, its own number if it was written and otherwise -1.
        """

    # Admission: counting keys until they deserve a row.

    def admission_count(self, keys: Array, inverse: Array, limit: int, counters: Array) -> None:
        """Count `keys[k]` once for each k in `inverse` that is not negative, up to `limit`."""

    def admission_add(self, keys: Array, times: Array, limit: int, counters: Array) -> None:
        """Count each key so many `times`, up to `limit`. Keys may repeat."""

    def admission_check(self, keys: Array, count: Array, limit: int, counters: Array, admitted: Array) -> None:
        """Say which keys have been counted `limit` times. Collisions can admit a key early, but never late."""

    # Which rank a key goes to.

    def shard_owners(self, keys: Array, count: Array, mask: int, ranks: int, owners: Array) -> None:
        """Give each key the rank that holds its row, by OneFlow's rule: `XXH64(key & mask, seed=1) % ranks`."""

    def counter_owners(self, keys: Array, count: Array, lines: int, ranks: int, owners: Array) -> None:
        """Give each key the rank that counts it. Each rank has a stretch of the admission sketch's `lines`.

        Keys that share a line in a larger sketch have the same owner.
        """

    # Fused layers.

    def linear(
        self, x: Array, weight: Array, bias: Array, relu: bool, mask: Mask, out: Array, operands: str | None = None
    ) -> None:
        """Set `out` to `x @ weight.T + bias`, through a ReLU if asked. Only with one may the mask drop anything.

        `operands` names a 16-bit type to which float32 factors are rounded. A CPU has only bfloat16.
        """

    def linear_backward(
        self,
        gradient: Array,
        x: Array,
        weight: Array,
        output: Array,
        relu: bool,
        mask: Mask,
        x_gradient: Array | None,
        operands: str | None = None,
    ) -> tuple[Array, Array]:
        """Return the gradients of the weight and the bias, and fill `x_gradient` if there is one."""

    def dropout(self, x: Array, mask: Mask, out: Array) -> None:
        """Set `out` to `x`, times the mask's scale where it keeps a value and times zero elsewhere."""

    def log_loss(self, logits: Array, targets: Array, losses: Array, slopes: Array) -> None:
        """Set each logit's loss, and that loss's derivative."""

    def mean_log_loss(self, logits: Array, targets: Array, slopes: Array) -> Array:
        """Return the mean loss of at least one logit, and set the derivative of each one's own loss."""

    def mean_log_loss_backward(self, gradient: Array, slopes: Array) -> Array:
        """Return the logits' gradient, from that of their mean loss."""

    def dot_interaction(self, head: Array, tail: Array, diagonal: bool, prefix: Array, out: Array) -> None:
        """Fill each row of `out` with that of `prefix`, then the dot products of all pairs of features, then zeros.

        The features come in two parts, `head` and `tail`. With `diagonal`, each is paired with itself too.
        """

    def dot_interaction_backward(
        self, head: Array, tail: Array, diagonal: bool, offset: int, gradient: Array
    ) -> tuple[Array, Array]:
        """Return the gradients of `head` and `tail`. The pairs begin at column `offset` of `gradient`."""

    def pool_bags(self, rows: Array, offsets: Array, scales: Array, out: Array) -> None:
        """Set `out[b]` to the sum of bag b, the rows `offsets[b]:offsets[b + 1]`. Row i counts `scales[i]` times."""

    def spread_bags(self, gradient: Array, offsets: Array, scales: Array, out: Array) -> None:
        """The gradient of `pool_bags` for its rows."""

    def pair_dots(self, later: Array, earlier: Array, offsets: Array, out: Array) -> None:
        """Set `out[offsets[i] + n, h]` to the dot product of `later[i, h]` and `earlier[i - n, h]`.

        Position i has the pairs `offsets[i]:offsets[i + 1]`: with itself, and then with each one before it in its
        sequence. Values are `(positions, heads, dim)`.
        """

    def pair_sums(self, weights: Array, x: Array, offsets: Array, of_later: bool, out: Array) -> None:
        """Give each position the weighted sum of `x` at itself and its earlier partners, or else its later ones."""

    def pair_softmax(self, scores: Array, offsets: Array, out: Array) -> None:
        """Take the softmax over each position's pairs, in each head."""


class HostKernels(Kernels, Protocol):
    """The CPU's back end, which has these calls as well."""

    def has_bfloat16_products(self) -> bool:
        """Say whether the processor has instructions for them."""

    def substitute_keys(
        self, keys: Array, inverse: Array, is_kept: Array, fallbacks: Array, numbers: Array, new_keys: Array,
        new_inverse: Array, kept_ids: Array,
    ) -> int:  # fmt: skip
        """Deduplicate a batch anew, in which each id whose key is not kept has become its fallback. Return the count.

        `fallbacks` are places in `keys`, and repeat along the ids. `numbers` is scratch, with -1 for each key.
        """

    def pool_keys(self, rows: Array, inverse: Array, offsets: Array, scales: Array, out: Array) -> None:
        """`pool_bags` of `rows[inverse]`, where -1 reads zeros. `scales` may be empty."""

    def hash_texts(self, data: Array, starts: Array, ends: Array, seed: Array, out: Array) -> None:
        """Set `out[i]` to the XXH64 of the bytes `data[starts[i]:ends[i]]`, as an int64."""

    def trim_fields(self, data: Array, bounds: Array, starts: Array, ends: Array) -> None:
        """Find each field's value: without the spaces around it, and without the `.0` of a whole float."""

    def classify_values(self, data: Array, bounds: Array, starts: Array, ends: Array, spellings: Array) -> None:
        """Find each id's text as `data/ids.py` defines it, or else the `Spelling` that says how to rewrite it."""

    def encode_columns(
        self, packed: Array, seeds: Array, numbers: Array, keys: Array, irregular: Array, digits: Array
    ) -> bool:
        """Read a MessagePack array of columns into `numbers`, and then into `keys`, which has a seed for each column.

        A column has a value for each row, or one for all. One with a value that needs more than the plain rules is
        marked as `irregular`, and left unfinished. Return False if the input has any other shape. `digits` is scratch.
        """

    def find_prefixed_texts(self, data: Array, starts: Array, ends: Array) -> bool:
        """Find texts that each follow their length, in four little-endian bytes. Say whether they fill `data`."""

    def keep_best(self, scores: Array, first: int, best_scores: Array, best: Array) -> None:
        """Offer each row's scores, of the items from `first` on, to its heap of the best so far.

        A heap starts as scores of minus infinity. Of equal scores, the earlier item is kept.
        """

    def find_buckets(self, keys: Array, buckets: int, out: Array) -> None:
        """Give each unsigned key its bucket in a hash index."""

    def read_mapped_rows(
        self, records: Array, starts: Array, keys: Array, period: int, states: Array, out: Array
    ) -> None:
        """Copy the row of each key that is `Sought.WAITING` and in this hash index, and set its state.

        A key that equals the one `period` places before it is not searched for again.
        """

    def find_blank_records(self, data: Array, ends: Array, separator: int, blankness: Array) -> None:
        """Give each record, which ends in a newline, its `Blankness`."""

    def requote(
        self, data: Array, separator: Array, new_separator: int, tabs: int, longest: int, is_last: bool, out: Array,
        ends: Array, lines: Array,
    ) -> tuple[int, int, bool]:  # fmt: skip
        """Rewrite whole lines of delimited text as strict CSV, with each record's end in `out` and its first line.

        Quotes may be doubled or follow a backslash, and one that does not enclose its whole field is text. Between
        tabs, so is one that is not closed within `longest` bytes, or that encloses lines with a row's `tabs`. `out`
        needs three times the room of `data`.

        Return the number of records, the bytes that they took, and whether the next has a quote that is not closed.
        """

    def standardise(
        self, x: Array, weight: Array, bias: Array, eps: float, over_batch: bool
    ) -> tuple[Array, Array, Array]:
        """Normalise `x`, and return the scaled and shifted result, the means and the biased variances."""

    def standardise_backward(
        self, g: Array, x: Array, weight: Array, means: Array, scales: Array, over_batch: bool
    ) -> list[Array]:
        """Return the gradients of the input, the weight and the bias. `scales` are the inverse deviations."""

    def read_scattered(self, descriptors: Array, offsets: Array, out: Array, urgent: bool = True) -> int:
        """Fill each item of `out` from its file and offset. Returns the position of a read that failed, or -1.

        Submitting reads keeps a core busy, so `urgent` ones use all threads. Others leave those to the computation.
        """

    def decode_records(self, data: Array, keys: Array, values: Array, usage: Array) -> None:
        """Undo `encode_records`."""

    def encode_records(self, keys: Array, values: Array, usage: Array, data: Array) -> None:
        """Fill the bytes `data` with a record for each row."""

    def record_checksums(self, data: Array, record_bytes: int, out: Array) -> None:
        """Set `out[i]` to the low half of the XXH64 of record `i`, without its last four bytes."""

    def reduce_bag_gradients(self, gradients: Array, offsets: Array, scales: Array, inverse: Array, out: Array) -> None:
        """`reduce_gradients` where a position has its bag's gradient, times its entry of `scales` if there are any."""
