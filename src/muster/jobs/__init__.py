"""A job, its pods and the time in; a plan out. The same code decides on every backend."""
