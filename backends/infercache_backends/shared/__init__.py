"""Keeps the local tier's entries in shared memory, which one process writes and many read.

The writer is the owner of a `MemoryStore`, which decides what is kept. Readers take no lock and
write nothing, so one that is killed leaves nothing behind. They may meet a cell while it is being
moved or overwritten, and so believe only what its checksum confirms.
"""
