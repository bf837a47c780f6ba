"""The HTTP/1.1 front end, which serves KServe's REST protocol and routes."""
