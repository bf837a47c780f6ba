"""A load test for your own gateway: latency and throughput by hit ratio."""
