"""Size limits, above which input is rejected before any allocation. Both exceed the needs of 8K video."""

MAX_PIXELS = 8192 * 8192
MAX_STATE_BYTES = 64 * 2**30
