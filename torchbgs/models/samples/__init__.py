"""Methods that keep a bank of past samples at every pixel."""
