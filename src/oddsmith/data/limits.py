"""What Oddsmith refuses at once, rather than run out of time or memory on. All lie well above real data."""

MAX_COLUMNS = 100_000  # of a table or an image; a LIBSVM file may use any index up to MAX_INDEX
MAX_INDEX = 2**53
MAX_CLASSES = 10_000
MAX_CELL_BYTES = 32 * 2**20
MAX_ROW_BYTES = 128 * 2**20
MAX_MODEL_BYTES = 8 * 2**30  # unpacked
MAX_RARE_KEYS = 1_000  # of JSON objects or dicts; each would be a column that is nearly all missing
MAX_EMPTY_CELLS = 10_000_000  # in the grid of a sheet that has few values
MAX_EXPANSION, SMALL_UNPACKED_BYTES = 100, 64 * 2**20  # a file that is unpacked whole must keep within one of these
