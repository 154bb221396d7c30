{{- if not .Values.restore }}
{{- $name := include "ruche.name" . }}
{{- $domain := include "ruche.nodeDomain" . }}
{{- $peers := list }}
{{- range until (int .Values.replicas) }}
{{- $peers = append $peers (printf "%s-%d.%s:7421" $name . $domain) }}
{{- end }}
# What depends on the number of nodes is kept out of the pod template, so that scaling restarts no node.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-peers
  labels: {{- include "ruche.labels" (list . "node") | nindent 4 }}
data:
  RUCHE_PEERS: {{ join "," $peers | quote }}
  RUCHE_BOOTSTRAP_EXPECT: {{ quote .Values.replicas }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "ruche.labels" (list . "node") | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ $name }}-nodes
  # In order, the first pod would wait for a quorum and the second for the first. Updates still go one pod at a time.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "ruche.labels" (list . "node") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "ruche.labels" (list . "node") | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "ruche.pod" . | nindent 6 }}
      {{- include "ruche.placement" . | nindent 6 }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      terminationGracePeriodSeconds: 90
      affinity:
        podAntiAffinity:
          {{- if eq .Values.antiAffinity "required" }}
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- include "ruche.labels" (list . "node") | nindent 18 }}
          {{- end }}
          preferredDuringSchedulingIgnoredDuringExecution:
            {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
            - weight: 100
              podAffinityTerm:
                topologyKey: {{ . }}
                labelSelector:
                  matchLabels: {{- include "ruche.labels" (list $ "node") | nindent 20 }}
            {{- end }}
      containers:
        - name: ruche
          {{- include "ruche.container" . | nindent 10 }}
          args:
            - serve
            - --name=$(POD_NAME)
            - --client-addr=$(POD_NAME).{{ $domain }}:7420
            - --peer-addr=$(POD_NAME).{{ $domain }}:7421
            - --client-listen=:7420
            - --peer-listen=:7421
            - --cluster-secret-file=/etc/ruche/cluster-secret
            - --operator-token-file=/etc/ruche/operator-token
            - --tls-cert=/etc/ruche/tls.crt
            - --tls-key=/etc/ruche/tls.key
            - --log-format=json
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          envFrom:
            - configMapRef: {name: {{ $name }}-peers}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            # The node takes 90% of its cgroup's limit. This is for a runtime that hides the cgroup.
            - name: GOMEMLIMIT
              valueFrom: {resourceFieldRef: {resource: limits.memory}}
            # The top of a volume belongs to root, and may hold lost+found.
            - {name: RUCHE_DATA_DIR, value: /var/lib/ruche/node}
            # These make a command under kubectl exec act as the operator.
            - {name: RUCHE_ENDPOINTS, value: "https://$(POD_NAME).{{ $domain }}:7420"}
            - {name: RUCHE_CA, value: /etc/ruche/ca.crt}
            - {name: RUCHE_TOKEN_FILE, value: /etc/ruche/operator-token}
          ports:
            - {name: client, containerPort: 7420}
            - {name: peer, containerPort: 7421}
          # A node is silent while it loads its state. It gets half an hour.
          startupProbe:
            httpGet: {scheme: HTTPS, port: client, path: /livez}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 900
          # This needs no quorum, so an outage restarts nobody.
          livenessProbe:
            httpGet: {scheme: HTTPS, port: client, path: /livez}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {scheme: HTTPS, port: client, path: /readyz}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 3
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/ruche}
            - {name: secrets, mountPath: /etc/ruche, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: secrets
          projected:
            defaultMode: 0440
            sources:
              - secret: {name: {{ include "ruche.clusterSecret" . | quote }}, items: [{key: secret, path: cluster-secret}]}
              - secret: {name: {{ include "ruche.operatorSecret" . | quote }}, items: [{key: token, path: operator-token}]}
              - secret: {name: {{ include "ruche.tlsSecret" . | quote }}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {{- include "ruche.claimSpec" .Values.storage | nindent 8 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "ruche.labels" (list . "node") | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "ruche.labels" (list . "node") | nindent 6 }}
{{- end }}
