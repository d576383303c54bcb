"""A loaded bundle, and the graphs that score with it."""
