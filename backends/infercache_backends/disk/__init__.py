"""The disk tier, in SQLite files."""
