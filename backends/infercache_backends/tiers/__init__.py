"""Stacks stores into tiers, and shields calls from the slow ones."""
