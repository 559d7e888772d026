apiVersion: v2
name: polydra
description: One Kubernetes DRA driver for every accelerator
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
