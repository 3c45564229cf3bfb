# Data-parallel PyTorch on several nodes: `skyplan apply --follow`, then `--var nodes=4` to add two.
project: training

variables:
  nodes: 2

policy:
  max_hourly_cost: 150

clusters:
  trainer:
    num_nodes: ${{ vars.nodes }}
    resources:
      infra: aws/us-east-1
      accelerators: A100:8
      autostop: 15m
    workdir: app
    setup:
      - name: deps
        run: python3 -m venv ~/venv && ~/venv/bin/pip install -r requirements.txt
        watch: [requirements.txt]
    restart_on: ["*.py"]
    run: |
      ~/venv/bin/torchrun \
        --nnodes "$SKYPILOT_NUM_NODES" --node-rank "$SKYPILOT_NODE_RANK" \
        --nproc-per-node "$SKYPILOT_NUM_GPUS_PER_NODE" \
        --master-addr "$(echo "$SKYPILOT_NODE_IPS" | head -n 1)" --master-port 29500 \
        train.py
