self-hosted-runner:
  labels: [burnish-cuda, burnish-hip]
config-variables: [PLAYBOOK_DEVICES]
