# yaml-language-server: $schema=skyplan.schema.json
project: PROJECT

clusters:
  hello:
    num_nodes: 2
    resources:
      infra: local  # folders and processes on this machine; try aws, or a pool of your own hosts
    envs:
      GREETING: Hello
    setup:
      - name: greet
        run: echo "$GREETING from node $SKYPILOT_NODE_RANK of $SKYPILOT_NUM_NODES" | tee greeting.txt

outputs:
  head: ${{ clusters.hello.ip }}
