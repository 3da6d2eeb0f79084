"""ONNX's ops, a family to a module. Importing a module registers its ops."""
