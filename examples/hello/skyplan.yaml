# Two nodes on this machine each count the primes in their half of a range.
project: hello

variables:
  nodes: 2
  limit: 2000000

clusters:
  primes:
    num_nodes: ${{ vars.nodes }}
    resources:
      infra: local
    workdir: app
    envs:
      LIMIT: ${{ vars.limit }}
    setup:
      - name: check
        run: python3 --version
      - name: count
        run: python3 primes.py | tee result.txt
        watch: [primes.py]
