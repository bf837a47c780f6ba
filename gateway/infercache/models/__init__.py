"""Each model's policy and live state, and the table of them."""
