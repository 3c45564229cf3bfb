# A GPU machine for each person. Add a name and its key in a pull request, and the others' machines stay as they are.
# The keys in keys/ are made up. A machine stops after an idle hour, and `skyplan start box-research` wakes it.
project: dev-boxes

policy:
  max_hourly_cost: 10
  require_autostop: true

clusters:
  box:
    matrix:
      who: [research, platform]
    resources:
      infra: aws/us-east-1
      accelerators: A10G:1
      disk_size: 200GB
      autostop: 1h
      labels:
        owner: ${{ matrix.who }}
    ssh:
      allowed_cidrs: [203.0.113.0/24]  # your office or VPN
      authorized_keys: ["keys/${{ matrix.who }}.pub"]
    prevent_destroy: true
    setup:
      - name: tools
        run: python3 -m venv ~/venv && ~/venv/bin/pip install jupyterlab torch
