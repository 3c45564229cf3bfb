name: drift

on:
  schedule:
    - cron: 17 3 * * *
  workflow_dispatch:

permissions: {}

jobs:
  drift:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      id-token: write
    strategy:
      fail-fast: false
      matrix:
        stage: [dev, prod]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: aws-actions/configure-aws-credentials@v4
        with:
          role-to-assume: ${{ vars.PLAN_ROLE_ARN }}
          aws-region: us-east-1
      - uses: your-org/skyplan@v0.1.0
        with:
          command: drift
          var-file: stages/${{ matrix.stage }}.yaml
