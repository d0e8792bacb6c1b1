"""ONNX in standard operators, for images of any size."""
