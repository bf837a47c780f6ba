"""POSTs to routes, and their responses, as the inferences that the cache knows."""
