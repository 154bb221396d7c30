schema: ruche.workload.v1
swarm: village
description: Game characters whose state lives in Ruche. Each writes only its own keys.
requires: [messages, groups, compare-and-swap]
groups:
  villagers:
    authority: [send, read=key:world/*]
agents:
  narrator:
    description: Keeps the world, and reviews what the characters could not write.
    authority: [send, read, write=key:world/*, review]
  innkeeper:
    groups: [villagers]
    authority: [read=key:innkeeper/*, write=key:innkeeper/*]
    continuity:
      keys: [innkeeper/*]
  smith:
    groups: [villagers]
    authority: [read=key:smith/*, write=key:smith/*]
    continuity:
      keys: [smith/*]
continuity:
  keys: [world/*]
