# For a GPU: the paper's length and input size, at the set's own scale.
size: 640
batch: 16
epochs: 500
learning_rate: 0.002
augment:
  mosaic: 1.0
  mosaic_until: 0.98
