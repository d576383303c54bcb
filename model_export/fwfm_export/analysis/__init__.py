"""What a model has learnt, and how models compare."""
