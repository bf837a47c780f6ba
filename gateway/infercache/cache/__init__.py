"""The path of an inference through the cache. Read plan, path and fill, in that order."""
