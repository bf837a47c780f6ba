"""The table of what each API costs from the clients that people use, beside a peer."""
