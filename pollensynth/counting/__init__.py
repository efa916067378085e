"""From photos and whole slides to pollen counts."""
