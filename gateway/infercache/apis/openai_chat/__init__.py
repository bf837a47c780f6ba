"""OpenAI's chat and text completions, as LLM engines serve them."""
