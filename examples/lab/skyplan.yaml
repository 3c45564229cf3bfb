# Machines that you already have, shared out over SSH. It needs no root on them.
project: lab

providers:
  lab:
    type: ssh
    user: researcher
    identity_file: ~/.ssh/id_ed25519
    hosts:
      - gpu1.lab.example
      - gpu2.lab.example
      - host: gpu3.lab.example
        port: 2222

defaults:
  resources:
    infra: lab
  setup:
    - name: venv
      run: python3 -m venv ~/venv && ~/venv/bin/pip install jupyterlab torch

clusters:
  pair:
    num_nodes: 2
    resources:
      accelerators: A100:8
  notebook:
    # Reach it with `skyplan port-forward notebook 8888`. `skyplan logs notebook` shows its token.
    run: ~/venv/bin/jupyter lab --no-browser --port 8888
