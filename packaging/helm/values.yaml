# Required: where you pushed the image, such as registry.example.com/ruche:1.2.3.
image: ""
imagePullSecrets: []

# 1, 3, 5 or 7. Change it with helm upgrade, which takes nodes out of the cluster before their pods go.
replicas: 3

# For each node. It keeps within 90% of the memory limit, and refuses new data before it runs out.
resources:
  requests: {cpu: 250m, memory: 2Gi}
  limits: {memory: 2Gi}

# For each node. Kubernetes allows no change to these after the first install.
storage:
  size: 20Gi
  # Empty for the default class.
  className: ""

# required: no two nodes share a machine. preferred: they may, as on a one-machine trial.
antiAffinity: required
nodeSelector: {}
tolerations: []
priorityClassName: ""
podAnnotations: {}

# More flags of ruche serve, such as --log-level=debug.
extraArgs: []

clusterDomain: cluster.local

# The Service for clients.
service:
  type: ClusterIP
  annotations: {}

# The names of your own Secrets, with the keys "secret" and "token". The chart makes any that you do not name.
clusterSecret: ""
operatorTokenSecret: ""

tls:
  # More host names and IP addresses for the certificate that the chart makes.
  extraNames: []
  # In place of that certificate: your own Secret with tls.crt, tls.key and ca.crt.
  secret: ""

# Needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
  # A Secret whose key "token" is an agent's token. The series of queues need one.
  tokenSecret: ""

backup:
  enabled: false
  # Each is a CronJob that replaces the file NAME.backup. Times are in UTC.
  schedules:
    daily: "0 3 * * *"
    weekly: "0 5 * * 0"
  # Your own PersistentVolumeClaim. Without one, the chart makes one of this size and class.
  claim: ""
  size: 60Gi
  className: ""

# The name of a backup's schedule. The release then runs no nodes, and only restores that backup to the first node's volume.
restore: ""

worker:
  enabled: false
  # Your image, with ruche on its PATH.
  image: ""
  # The program that runs for each task, with its arguments.
  command: []
  queue: ""
  # The swarm that the enrolment token is for.
  swarm: default
  # A Secret whose key "token" is an enrolment token.
  enrolmentSecret: ""
  concurrency: 1
  # How long running tasks get to finish when a pod is stopped.
  graceSeconds: 25
  env: []
  resources: {}
  # Ignored with autoscaling.
  replicas: 1
  # Needs serviceMonitor with its token, and an adapter that serves ruche_queue_tasks as an external metric.
  autoscaling:
    enabled: false
    minReplicas: 1
    maxReplicas: 10
