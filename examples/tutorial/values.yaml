# Chart values for docs/tutorial-admin.md. Put in names from `polydra devices`.
nodeConfig:
  - nodeSelector: {kubernetes.io/hostname: node1}
    sharing:
      - {devices: {name: nvidia-0000-18-00-0}, by: shares, shares: 4}
  - nodeSelector: {kubernetes.io/hostname: node2}
    exclude:
      - {name: amd-0000-05-00-0}
