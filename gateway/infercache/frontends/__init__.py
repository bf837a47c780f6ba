"""Turns sockets into calls, and outcomes into replies."""
