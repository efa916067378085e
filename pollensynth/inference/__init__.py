"""Running a trained network on photos of any size and scale."""
