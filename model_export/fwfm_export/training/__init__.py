"""From a click log to a fitted network."""
