# Two nodes on this machine fit one line together, averaging their gradients at every step.
#   skyplan apply -y --follow
project: allreduce

variables:
  nodes: 2
  port: 29500

clusters:
  trainer:
    num_nodes: ${{ vars.nodes }}
    resources:
      infra: local
      autostop: 5m
    workdir: app
    envs:
      MASTER_PORT: ${{ vars.port }}
    run: |
      # torchrun takes the same three values as --master-addr, --node-rank and --nnodes.
      export MASTER_ADDR=$(echo "$SKYPILOT_NODE_IPS" | head -n 1)
      RANK=$SKYPILOT_NODE_RANK WORLD_SIZE=$SKYPILOT_NUM_NODES python3 train.py
    restart_on: ["*.py"]
