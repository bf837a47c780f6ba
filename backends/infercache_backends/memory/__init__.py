"""The local tier, in memory: this process's own, or memory that workers share (see `shared`).

An entry is not kept as an object, but as a row of numbers (`rows`) and a cell of bytes (`slabs`).
So the cycle collector has nothing to walk. Both are packed: the last moves into the place of one
that goes, so a few survivors never hold on to the memory of the many that were evicted.
"""
