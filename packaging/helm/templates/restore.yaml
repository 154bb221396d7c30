{{- /* Makes the first node's folder from a backup. When the nodes start, the others find that cluster and join it. */}}
{{- if .Values.restore }}
{{- $name := include "ruche.name" . }}
{{- $domain := include "ruche.nodeDomain" . }}
{{- if lookup "apps/v1" "StatefulSet" .Release.Namespace $name }}
{{- fail "restore makes a new cluster, and this release still has nodes; uninstall it first" }}
{{- end }}
{{- range untilStep 1 7 1 }}
{{- $claim := printf "data-%s-%d" $name . }}
{{- if lookup "v1" "PersistentVolumeClaim" $.Release.Namespace $claim }}
{{- fail (printf "the old cluster would come back from %s; delete the nodes' volume claims before you restore" $claim) }}
{{- end }}
{{- end }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data-{{ $name }}-0
  labels: {{- include "ruche.labels" (list . "node") | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
spec: {{- include "ruche.claimSpec" .Values.storage | nindent 2 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-restore
  labels: {{- include "ruche.labels" (list . "restore") | nindent 4 }}
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {{- include "ruche.labels" (list . "restore") | nindent 8 }}
    spec:
      {{- include "ruche.pod" . | nindent 6 }}
      {{- include "ruche.placement" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: restore
          {{- include "ruche.container" . | nindent 10 }}
          args:
            - admin
            - restore
            - /backups/{{ .Values.restore }}.backup
            - --data-dir=/var/lib/ruche/node
            - --name={{ $name }}-0
            - --client-addr={{ $name }}-0.{{ $domain }}:7420
            - --peer-addr={{ $name }}-0.{{ $domain }}:7421
            - --client-listen=:7420
            - --peer-listen=:7421
            - --operator-token-file=/etc/ruche/operator-token
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/ruche}
            - {name: secrets, mountPath: /etc/ruche, readOnly: true}
            - {name: backups, mountPath: /backups, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        {{- include "ruche.operatorVolume" . | nindent 8 }}
        - {name: tmp, emptyDir: {}}
        - name: data
          persistentVolumeClaim: {claimName: data-{{ $name }}-0}
        - name: backups
          persistentVolumeClaim: {claimName: {{ include "ruche.backupClaim" . | quote }}}
{{- end }}
