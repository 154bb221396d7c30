apiVersion: v2
name: ruche
description: A replicated coordinator for swarms of agents and workers
version: 0.1.0
kubeVersion: ">=1.27.0-0"
