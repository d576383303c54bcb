"""The models, in torch. ONNX graphs are exported from these."""
