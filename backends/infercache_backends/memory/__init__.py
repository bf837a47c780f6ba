"""The local tier, in this process's memory."""
