name: apply

on:
  push:
    branches: [main]
  # For a fork's change, or when the reviewed plan is stale: this plans afresh and applies.
  workflow_dispatch:

permissions: {}

concurrency:
  group: apply
  cancel-in-progress: false

jobs:
  apply:
    runs-on: ubuntu-latest
    environment: ${{ matrix.stage }}
    permissions:
      actions: read
      contents: read
      id-token: write
      pull-requests: read
    strategy:
      max-parallel: 1
      matrix:
        stage: [dev, prod]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Fetch the plan that was reviewed
        id: reviewed
        if: github.event_name == 'push'
        env:
          GH_TOKEN: ${{ github.token }}
          STAGE: ${{ matrix.stage }}
        run: bash ci/github-reviewed-plan.sh
      - uses: aws-actions/configure-aws-credentials@v4
        with:
          role-to-assume: ${{ vars.APPLY_ROLE_ARN }}
          aws-region: us-east-1
      - name: Write the SSH key
        env:
          KEY: ${{ secrets.SSH_PRIVATE_KEY }}
        run: umask 077 && printenv KEY >"$RUNNER_TEMP/key"
      - uses: your-org/skyplan@v0.1.0
        env:
          SKYPLAN_SSH_KEY: ${{ runner.temp }}/key
        with:
          command: apply
          var-file: stages/${{ matrix.stage }}.yaml
          plan-file: ${{ steps.reviewed.outputs.plan-file }}
