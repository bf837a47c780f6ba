"""The index that finds a vector's nearest neighbour."""
