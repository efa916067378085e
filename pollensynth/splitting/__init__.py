"""Which files belong together, and which side of the split each group takes."""
