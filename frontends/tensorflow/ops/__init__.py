"""TensorFlow's ops in primitives, a family to a module. The registry imports every module here."""
