"""From crops and photos to cut-outs that can be pasted."""
