"""Routes whose bodies are JSON: keyed without white space or ignored fields, and by element."""
