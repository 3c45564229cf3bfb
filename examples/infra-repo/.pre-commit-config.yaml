repos:
  - repo: https://github.com/your-org/skyplan
    rev: v0.1.0
    hooks:
      - id: skyplan-validate
        args: [--var-file, stages/dev.yaml]
      - id: skyplan-validate
        args: [--var-file, stages/prod.yaml]
