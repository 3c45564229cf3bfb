stage: dev
nodes: 1
accelerators: A10G:1
budget: 5
