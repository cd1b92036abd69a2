"""The numbers through which a cache and its kernels agree. `cuda/cache.cu` has the same."""

# Positions in a `tally`: the int64 counts of one batch, which start as zeros and reach the host in one copy.
KEYS = 0  # in the batch
ABSENT = 1  # keys that have no slot
RECALLED = 2  # absent keys that were missed a short while ago too
VICTIMS = 3  # slots that absent keys may take over
EVICTED = 4  # victims that hold a row
CHANGED_VICTIMS = 5
PLACED = 6  # absent keys that were given a slot
NEW_ROWS = 7  # keys that had no row in any tier
TALLY_SIZE = 12  # the rest is scratch for a GPU's threads

# The state of a slot in use.
CLEAN, CHANGED, VACANT = range(3)
