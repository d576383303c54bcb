"""Teaches a trained model further rows, in one pass."""
