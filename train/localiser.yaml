# Stage 2: HieraEdgeNet for pollen, impurities and bubbles, with the settings of cpu.yaml.
localiser: true
size: 192
grain_px: 48
batch: 6
steps: 2000
learning_rate: 0.004
balance: 0.3
