"""Whether pods fit a cluster: its nodes, their taints and who is there already."""
