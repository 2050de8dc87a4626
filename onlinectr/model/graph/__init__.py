"""The parts of an ONNX graph that turn cells into features. `export/onnx_export.py` puts a model together from them."""
