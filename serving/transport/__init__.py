"""HTTP and gRPC: limits, keys, TLS, and the log and metrics of requests. Knows no protocol."""
