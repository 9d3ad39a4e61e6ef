"""An Experiment and its Trials in, a plan out: search, metrics and early stopping."""
