"""Exports: a greedy policy as a SavedModel, LiteRT or ONNX file that runs without this toolkit."""
