"""The default model's training step on the CPU, compiled and shared among the workers."""
