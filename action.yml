name: skyplan
description: Plan GPU and compute clusters on a pull request, apply the reviewed plan, or check for drift.
branding:
  icon: cloud
  color: blue

inputs:
  command:
    description: "`plan`, `apply`, `drift` (which fails if there is any) or `validate`."
    default: plan
  file:
    description: The spec, or its folder.
    default: ""
  project:
    description: Overrides the spec's project.
    default: ""
  variables:
    description: One NAME=VALUE a line.
    default: ""
  var-file:
    description: A YAML file of variables.
    default: ""
  base:
    description: A git revision to compare the spec with. The plan then needs no credentials, and cannot be applied.
    default: ""
  plan-file:
    description: Where `plan` saves the plan, and what `apply` applies. Without it, `apply` plans first.
    default: ""
  comment:
    description: Whether `plan` comments on the pull request.
    default: "true"
  github-token:
    description: The token to comment with. Only the step that comments is given it.
    default: ${{ github.token }}
  lock-timeout:
    description: How long `apply` waits for another run.
    default: 10m
  extras:
    description: The SDKs to install, such as `aws,gcp`.
    default: aws
  install:
    description: With `false`, the skyplan on PATH is used. Installing needs Python 3.11 or later as `python3`.
    default: "true"

outputs:
  changes:
    description: "`true` if the plan has changes."
    value: ${{ steps.run.outputs.changes }}
  destructive:
    description: "`true` if the plan loses a disk or may cancel a job."
    value: ${{ steps.run.outputs.destructive }}
  plan-file:
    description: The saved plan.
    value: ${{ steps.run.outputs.plan-file }}

# Inputs reach the scripts through the environment, so none is ever read as shell.
runs:
  using: composite
  steps:
    - name: Install skyplan
      if: inputs.install == 'true'
      shell: bash
      env:
        INPUT_EXTRAS: ${{ inputs.extras }}
      run: bash "$GITHUB_ACTION_PATH/action/install.sh"
    - name: Run skyplan
      id: run
      shell: bash
      env:
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_FILE: ${{ inputs.file }}
        INPUT_PROJECT: ${{ inputs.project }}
        INPUT_VARIABLES: ${{ inputs.variables }}
        INPUT_VAR_FILE: ${{ inputs.var-file }}
        INPUT_BASE: ${{ inputs.base }}
        INPUT_PLAN_FILE: ${{ inputs.plan-file }}
        INPUT_LOCK_TIMEOUT: ${{ inputs.lock-timeout }}
      # exec, so that a cancelled job's signal reaches skyplan.
      run: exec bash "$GITHUB_ACTION_PATH/action/run.sh"
    - name: Comment on the pull request
      if: ${{ !cancelled() && inputs.command == 'plan' && inputs.comment == 'true' && github.event.pull_request }}
      shell: bash
      env:
        GITHUB_TOKEN: ${{ inputs.github-token }}
        INPUT_COMMAND: comment
        INPUT_FILE: ${{ inputs.file }}
        INPUT_PROJECT: ${{ inputs.project }}
        INPUT_VARIABLES: ${{ inputs.variables }}
        INPUT_VAR_FILE: ${{ inputs.var-file }}
        INPUT_PLAN_FILE: ${{ steps.run.outputs.plan-file }}
      run: bash "$GITHUB_ACTION_PATH/action/run.sh"
