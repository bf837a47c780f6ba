"""OpenAI's embeddings API, cached input by input."""
