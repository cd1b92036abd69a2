"""The limits and choices of a table's options. The command line reads them too, so this imports nothing."""

MAX_DIM = 65536
MAX_ADMIT_AFTER = 255
POLICIES = ("lru", "lfu")
ROW_DTYPES = ("float32", "float16", "bfloat16")
