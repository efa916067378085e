# For a GPU, from scratch. Needs the rtdetr extra.
architecture: rtdetr-r18
size: 640
batch: 8
epochs: 500
optimizer: adamw
learning_rate: 0.0002
weight_decay: 0.0001
check_images: 1000
patience: 20
augment:
  mosaic: 1.0
  mosaic_until: 0.98
