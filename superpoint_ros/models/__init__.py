"""Model files, what they say about themselves, and their ONNX Runtime sessions."""
