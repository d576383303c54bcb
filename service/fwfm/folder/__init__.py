"""A model folder: bundles side by side, and the state that says which of them serve."""
