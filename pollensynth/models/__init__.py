"""Networks, and saving and loading a run."""
