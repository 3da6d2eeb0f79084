"""The Open Inference Protocol of KServe and Triton, by REST and gRPC."""
