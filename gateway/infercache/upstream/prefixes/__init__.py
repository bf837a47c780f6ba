"""Helps LLM engines keep prompt prefixes cached, by routing prompts and resending prefixes."""
