"""The Memcached tier: entries spread over its nodes, and small records copied to all of them."""
