"""The two ways in to the engine: FastAPI's routes, and the short cut that `fwfm serve` puts before them."""
