"""What requests and answers mean. Each protocol lists its HTTP routes and gRPC services."""
