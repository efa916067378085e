# A baseline, with the settings of cpu.yaml. On a GPU, use hieraedgenet.yaml with this architecture.
architecture: yolo11n
size: 192
grain_px: 48
batch: 6
steps: 4000
learning_rate: 0.004
