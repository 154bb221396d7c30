{{- $worker := .Values.worker }}
{{- if and $worker.enabled (not .Values.restore) }}
{{- range list "image" "command" "queue" "enrolmentSecret" }}
{{- if not (get $worker .) }}
{{- fail (printf "a worker needs worker.%s" .) }}
{{- end }}
{{- end }}
{{- $name := print (include "ruche.name" .) "-worker" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "ruche.labels" (list . "worker") | nindent 4 }}
spec:
  {{- if not $worker.autoscaling.enabled }}
  replicas: {{ int $worker.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "ruche.labels" (list . "worker") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "ruche.labels" (list . "worker") | nindent 8 }}
    spec:
      {{- include "ruche.pod" . | nindent 6 }}
      # After its grace, the worker needs a few seconds to stop its programs and hand their tasks back.
      terminationGracePeriodSeconds: {{ add $worker.graceSeconds 10 }}
      # The pod's pause process then reaps what the programs leave behind.
      shareProcessNamespace: true
      containers:
        - name: worker
          image: {{ quote $worker.image }}
          {{- include "ruche.containerSecurity" . | nindent 10 }}
          command:
            - ruche
            - work
            - {{ print "--queue=" $worker.queue | quote }}
            - --concurrency={{ int $worker.concurrency }}
            - --grace={{ int $worker.graceSeconds }}s
            - --
          args: {{ toJson $worker.command }}
          env:
            - {name: RUCHE_ENDPOINTS, value: "https://{{ include "ruche.clientHost" . }}:7420"}
            - {name: RUCHE_CA, value: /etc/ruche/ca.crt}
            - name: RUCHE_ENROLMENT_TOKEN
              valueFrom: {secretKeyRef: {name: {{ quote $worker.enrolmentSecret }}, key: token}}
            - {name: HOME, value: /tmp}
            {{- range $worker.env }}
            - {{ toJson . }}
            {{- end }}
          resources: {{ toJson $worker.resources }}
          volumeMounts:
            - {name: ca, mountPath: /etc/ruche, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: ca
          projected:
            sources:
              - secret: {name: {{ include "ruche.tlsSecret" . | quote }}, items: [{key: ca.crt, path: ca.crt}]}
{{- if $worker.autoscaling.enabled }}
{{- if and .Values.serviceMonitor.enabled (not .Values.serviceMonitor.tokenSecret) }}
{{- fail "worker.autoscaling needs serviceMonitor.tokenSecret: a scrape with no token gets no series of queues" }}
{{- end }}
{{- if not (regexMatch "^[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?$" $worker.queue) }}
{{- fail (printf "worker.autoscaling selects the queue by a label, and %q cannot be a label's value" $worker.queue) }}
{{- end }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $name }}
  labels: {{- include "ruche.labels" (list . "worker") | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}}
  minReplicas: {{ int $worker.autoscaling.minReplicas }}
  maxReplicas: {{ int $worker.autoscaling.maxReplicas }}
  metrics:
    - type: External
      external:
        metric:
          name: ruche_queue_tasks
          selector:
            matchLabels: {swarm: {{ quote $worker.swarm }}, queue: {{ quote $worker.queue }}}
            # Running tasks count too, or workers would be stopped as soon as they had taken the backlog.
            matchExpressions: [{key: state, operator: In, values: [ready, accepted]}]
        target: {type: AverageValue, averageValue: {{ int $worker.concurrency | quote }}}
{{- end }}
{{- end }}
