# One cluster for each learning rate. Each runs its trial, and terminates itself after a minute of idleness.
#   skyplan apply -y --follow
# Add a value, and the next apply runs that trial alone.
project: sweep

clusters:
  trial:
    matrix:
      rate: ["0.01", "0.1", "0.4"]
    resources:
      infra: local
      autostop: {idle_minutes: 1, down: true}
    workdir: app
    envs:
      RATE: ${{ matrix.rate }}
    run: python3 trial.py
