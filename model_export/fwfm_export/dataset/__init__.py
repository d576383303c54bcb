"""A click log made ready for training: its columns decided, its rows split and encoded."""
