name: plan

# Never pull_request_target: it would give a fork's spec this repository's credentials.
on: pull_request

permissions: {}

concurrency:
  group: plan-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  plan:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      id-token: write
      pull-requests: write
    strategy:
      fail-fast: false
      matrix:
        stage: [dev, prod]
    env:
      FROM_FORK: ${{ github.event.pull_request.head.repo.full_name != github.repository }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2  # the merge commit, and the branch that it merges into
          persist-credentials: false
      - uses: aws-actions/configure-aws-credentials@v4
        if: env.FROM_FORK == 'false'
        with:
          role-to-assume: ${{ vars.PLAN_ROLE_ARN }}
          aws-region: us-east-1
      - uses: your-org/skyplan@v0.1.0
        with:
          var-file: stages/${{ matrix.stage }}.yaml
          base: ${{ env.FROM_FORK == 'true' && 'HEAD^1' || '' }}
          plan-file: ${{ runner.temp }}/reviewed.plan
      - uses: actions/upload-artifact@v4
        if: env.FROM_FORK == 'false'
        with:
          name: plan-${{ matrix.stage }}
          path: ${{ runner.temp }}/reviewed.plan
          overwrite: true
