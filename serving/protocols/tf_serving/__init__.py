"""TensorFlow Serving's API, by REST and gRPC."""
