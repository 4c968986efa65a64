"""Atomic writes, checksums, output ownership, CSV tables and ONNX conversion."""
