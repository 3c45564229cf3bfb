# One spec for both stages. stages/dev.yaml and stages/prod.yaml give the variables.
project: vision-${{ vars.stage }}

variables:
  stage: null
  nodes: null
  accelerators: null
  budget: null

backend:
  url: s3://your-bucket/skyplan

providers:
  aws:
    regions: [us-east-1]

ssh:
  allowed_cidrs: [0.0.0.0/0]  # hosted runners have no fixed address; narrow this if yours do

policy:
  max_hourly_cost: ${{ vars.budget }}
  require_autostop: true

clusters:
  trainer:
    num_nodes: ${{ vars.nodes }}
    resources:
      infra: aws
      accelerators: ${{ vars.accelerators }}
      autostop: 1h
      labels:
        stage: ${{ vars.stage }}
    setup:
      - name: torch
        run: python3 -m venv ~/venv && ~/venv/bin/pip install torch
