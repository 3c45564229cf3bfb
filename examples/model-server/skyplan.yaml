# One vLLM server with a fixed address. Export VLLM_API_KEY, apply, and ask `skyplan output url`.
project: model-server

variables:
  model: Qwen/Qwen2.5-7B-Instruct

clusters:
  server:
    resources:
      infra: aws/us-east-1
      accelerators: [L4:1, A10G:1]  # in this order
      ports:
        - port: 8000
          allowed_cidrs: [203.0.113.0/24]  # your office or VPN
    static_ip: true
    envs:
      MODEL: ${{ vars.model }}
    secrets:
      VLLM_API_KEY: null
    setup:
      - name: vllm
        run: python3 -m venv ~/venv && ~/venv/bin/pip install vllm
    run: ~/venv/bin/vllm serve "$MODEL" --port 8000 --max-model-len 8192
    readiness_probe:
      path: /health
      port: 8000

outputs:
  url: http://${{ clusters.server.ip }}:8000/v1
