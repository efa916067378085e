"""Build pollen detection datasets from single-grain crops, and train detectors on them."""
