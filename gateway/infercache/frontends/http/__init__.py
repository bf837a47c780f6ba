"""The KServe v2 REST protocol, over HTTP/1.1."""
