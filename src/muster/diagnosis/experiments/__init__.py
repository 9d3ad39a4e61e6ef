"""Rules about an Experiment as a whole. Its trials' jobs are judged like any other job."""
