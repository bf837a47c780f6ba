"""KServe v2 inferences, over gRPC and over REST."""
