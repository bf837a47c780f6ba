"""HTTP/2 on libnghttp2, for both hops: what the listener and the upstream client share."""
