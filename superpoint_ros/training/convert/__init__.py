"""Conversion between checkpoints and ONNX files."""
