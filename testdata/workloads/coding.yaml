# Give each client its agent: ruche mcp --swarm shop --as backend
schema: ruche.workload.v1
swarm: shop
description: Coding agents on one repository. Each can claim only the paths that it owns.
requires: [claims, queues, conflicts]
groups:
  all:
    # Review on the queues lets an agent see the tasks that wait there.
    authority: [send, read, take, write=key:notes/*, review=queue:*]
agents:
  lead:
    description: Splits features into tasks, and settles conflicts.
    groups: [all]
    authority: [write, review]
    owns: [docs, README.md]
  backend:
    groups: [all]
    owns: [server, go.mod, go.sum]
  frontend:
    groups: [all]
    owns: [web]
routing:
  queues: [tasks]
continuity:
  keys: [plan, notes/*]
