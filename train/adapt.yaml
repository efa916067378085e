# For `train COUNTS`: a short, gentle schedule, at the scale and window of the run that made the count.
batch: 6
steps: 400
learning_rate: 0.001
classifier:  # where the count has several names
  crops_per_class: 80
