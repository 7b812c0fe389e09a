"""What Oddsmith refuses at once, rather than run out of time or memory on. All lie well above real data."""

MAX_COLUMNS = 100_000  # of a table or an image; a LIBSVM file may use any index up to MAX_INDEX
MAX_INDEX = 2**53
MAX_CLASSES = 10_000
MAX_CELL_BYTES = 32 * 2**20
MAX_ROW_BYTES = 128 * 2**20
MAX_MODEL_BYTES = 8 * 2**30  # unpacked
