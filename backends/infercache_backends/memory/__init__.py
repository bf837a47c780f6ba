"""The local tier, which keeps entries in this process's memory or in shared memory.

An entry is not kept as an object, but as a slot of numbers (`slots`) and a cell of bytes (`slabs`),
so the cycle collector has nothing to walk. Both are packed: when an entry is removed, the last one
moves into its place. A few survivors thus never hold on to the memory of the many that were
evicted.

A lone process keeps the bytes in `private`, and workers keep them in the `shared` package. Both
exist because the shared arena copies and checksums each body, which makes it at least twice as slow
on small hits and far slower on large ones, and because it needs Linux's `memfd_create`.
"""
