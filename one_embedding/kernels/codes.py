"""The numbers through which callers and the kernels of every back end agree."""

from enum import IntEnum

# Update rules. Row state follows the weights in the order given.
SGD = 0
MOMENTUM = 1  # momentum
ADAGRAD = 2  # sum of squares
ADAM = 3  # first moment, second moment
AMSGRAD = 4  # first moment, second moment, largest second moment
FTRL = 5  # sum of squares, z
SMART_DECAY_ADAM = 6  # first moment, second moment
ROW_WISE_ADAGRAD = -1  # one mean of squares for the row. For table rows only

# Positions in an update's float64 `settings` array.
RATE = 0
GRADIENT_SCALE = 1  # multiplies the summed gradient: loss scale, clipping and `maximize`
WEIGHT_DECAY = 2  # added to the gradient
DECOUPLED_DECAY = 3  # subtracted from the weight
BETA1 = 4  # also SGD's momentum
BETA2 = 5
EPSILON = 6  # also Ftrl's beta
DAMPENING = 7
NESTEROV = 8
BIAS_CORRECTION = 9
RATE_DECAY = 10
POWER = 11
LAMBDA1 = 12
LAMBDA2 = 13
SETTINGS_SIZE = 14

# Kinds of initializer, and the positions in one's float64 description.
UNIFORM = 0  # offset + scale * u
NORMAL = 1  # offset + scale * inverse_cdf(p_start + p_width * u)
KIND, OFFSET, SCALE, P_START, P_WIDTH, LOWEST, HIGHEST = range(7)
INITIALIZER_SIZE = 7

# Columns of a row's uint32 `usage`.
LAST_STEP, UPDATE_COUNT = range(2)
MAX_USAGE = 2**32 - 1

TABLE_SHIFT = 56  # under `key_space="per_table"`, the table's number sits above this many bits of id

# Kinds of fault that `check_ids` reports. Zero is none.
BAD_TABLE, BAD_ID = 1, 2

# A cached row's heat counts its lookups. From `HOT` on the row is spared from eviction, and `HOTTEST` is the most.
HOT, HOTTEST = 2, 4

# Positions in a cache's int64 `clock`.
HAND, HOT_ROWS = range(2)
CLOCK_SIZE = 2


class Spelling(IntEnum):
    """What an id's text looks like. All but the plain are rewritten before they are hashed."""

    PLAIN, TRUTH, FLOAT, INSTANT, UUID, UNICODE = range(6)


class Sought(IntEnum):
    """What the files that have been searched so far say of a key."""

    WAITING, FOUND, DELETED = range(3)


class Blankness(IntEnum):
    """What a record holds, if it has no value."""

    NONE, SPACES, SEPARATORS = range(3)
