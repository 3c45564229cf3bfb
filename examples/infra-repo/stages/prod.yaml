stage: prod
nodes: 2
accelerators: A100:8
budget: 100
