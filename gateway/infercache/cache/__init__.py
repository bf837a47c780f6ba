"""The path of a call through the cache. It sees keys and bytes, and asks an `Api` for the rest.

Read `api`, `plan`, `path`, `fill`, `flight` and `fetch`, in that order.
"""
