# Three nodes on one machine. docs/deploy.md says how to make the image and the two secrets.
name: ruche

x-node: &node
  image: ${RUCHE_IMAGE:-ruche}
  # The image is one that you built or pulled yourself. A registry may have another of the same name.
  pull_policy: never
  restart: unless-stopped
  stop_grace_period: 90s
  read_only: true
  tmpfs: ["/tmp:uid=65532,gid=65532"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  mem_limit: 2g
  secrets: [cluster-secret, operator-token]
  environment:
    RUCHE_DATA_DIR: /var/lib/ruche/node
    RUCHE_CLIENT_LISTEN: ":7420"
    RUCHE_PEER_LISTEN: ":7421"
    RUCHE_PEERS: n1:7421,n2:7421,n3:7421
    RUCHE_BOOTSTRAP_EXPECT: "3"
    RUCHE_CLUSTER_SECRET_FILE: /run/secrets/cluster-secret
    RUCHE_OPERATOR_TOKEN_FILE: /run/secrets/operator-token
    RUCHE_TLS_NAMES: localhost,127.0.0.1
    # These make the health check, and a command under docker compose exec, act as the operator.
    RUCHE_ENDPOINTS: https://localhost:7420
    RUCHE_CA: /var/lib/ruche/node/ca.pem
    RUCHE_TOKEN_FILE: /run/secrets/operator-token
  healthcheck:
    # A read that only a cluster with a quorum answers.
    test: [CMD, ruche, admin, limits, --timeout=3s]
    interval: 10s
    timeout: 5s
    start_period: 1m

services:
  n1:
    <<: *node
    command: [serve, --name=n1, "--client-addr=n1:7420", "--peer-addr=n1:7421"]
    ports: ["127.0.0.1:7420:7420"]
    volumes: ["n1:/var/lib/ruche"]
  n2:
    <<: *node
    command: [serve, --name=n2, "--client-addr=n2:7420", "--peer-addr=n2:7421"]
    ports: ["127.0.0.1:7422:7420"]
    volumes: ["n2:/var/lib/ruche"]
  n3:
    <<: *node
    command: [serve, --name=n3, "--client-addr=n3:7420", "--peer-addr=n3:7421"]
    ports: ["127.0.0.1:7424:7420"]
    volumes: ["n3:/var/lib/ruche"]

volumes:
  n1:
  n2:
  n3:

secrets:
  cluster-secret: {file: secrets/cluster-secret}
  operator-token: {file: secrets/operator-token}
