# For a few CPU cores: small windows, and the set shrunk until its grains are 20 to 70 px.
size: 160
grain_px: 32
batch: 8
steps: 4000
learning_rate: 0.004
balance: 0.8
