"""The network protocols of TensorFlow Serving, over the runtime."""
