"""Settings for short trainings."""

from pollensynth.training.config import TrainConfig

# With little augmentation and a high rate, few steps are enough to learn the plain set from scratch.
QUICK_LEARNING = [
    "any_pollen=false",
    "classifier=null",
    "size=96",
    "grain_px=24",
    "batch=8",
    "learning_rate=0.01",
    "class_loss=bce",
    "class_gain=2",
    "balance=1",
    "unaimed=0",
    "augment={colour: 0, blur: 0, scale: 0.05, mosaic: 0}",
    "check_every=100",
]
# For tests of all but what is learnt.
TINY = {"size": 64, "grain_px": 16, "batch": 2, "check_images": 2, "checkpoint_seconds": 0}


def tiny(**changes):
    return TrainConfig(**TINY | changes)
