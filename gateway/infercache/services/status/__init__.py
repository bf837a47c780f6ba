"""The read-only status page of the HTTP port."""
