"""A model server, a gateway and some traffic, in one command."""
