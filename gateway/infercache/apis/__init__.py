"""The wire formats that the gateway caches. Each implements `cache.api.Api`."""
