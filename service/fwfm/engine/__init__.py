"""What answers a scoring request, however it came in: admission, batching, versions and their metrics."""
