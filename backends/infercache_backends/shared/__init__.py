"""The local tier's entries in shared memory: one process writes them, and any number read.

The writer is the owner of a `MemoryStore`, which decides what is kept. Readers take no lock and
write nothing, so one that is killed leaves nothing behind. They may meet a cell while it is being
moved or overwritten, and so believe only what its checksum confirms.
"""
