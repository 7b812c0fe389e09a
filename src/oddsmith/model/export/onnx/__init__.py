"""The ONNX form of a model."""
