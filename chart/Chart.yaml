apiVersion: v2
name: polydra
description: One Kubernetes DRA driver for every accelerator
annotations:
  artifacthub.io/license: Apache-2.0
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
