schema: ruche.workload.v1
swarm: builds
description: A planner submits jobs, and workers take their tasks.
requires: [queues, jobs, retries, dependencies]
groups:
  workers:
    authority: [take=queue:builds, read=key:config/*, write=key:results/*]
agents:
  planner:
    authority: [send=queue:builds, read, write=key:config/*, claim=name:planner, review]
  worker-1:
    groups: [workers]
  worker-2:
    groups: [workers]
routing:
  queues: [builds]
  endpoints: ["https://ruche.example:7420"]
continuity:
  keys: [config/*]
  maxAge: 12h
