"""The benchmark of prompt prefixes on real llama.cpp servers."""
