{{- /* A node whose pod had only gone would still count towards the quorum. If a removal is refused, the upgrade stops. */}}
{{- $name := include "ruche.name" . }}
{{- $running := lookup "apps/v1" "StatefulSet" .Release.Namespace $name | dig "spec" "replicas" 0 | int }}
{{- if gt $running (int .Values.replicas) }}
{{- /* For a few seconds, the client Service still leads to a node that was removed. */}}
{{- $staying := list }}
{{- range until (int .Values.replicas) }}
{{- $staying = append $staying (printf "https://%s-%d.%s:7420" $name . (include "ruche.nodeDomain" $)) }}
{{- end }}
{{- $endpoints := print "--endpoints=" (join "," $staying) | quote }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-shrink
  labels: {{- include "ruche.labels" (list . "shrink") | nindent 4 }}
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 0
  # It must not go on to remove nodes after Helm has given up, which by default is after 5 minutes.
  activeDeadlineSeconds: 240
  template:
    metadata:
      labels: {{- include "ruche.labels" (list . "shrink") | nindent 8 }}
    spec:
      {{- include "ruche.pod" . | nindent 6 }}
      {{- include "ruche.placement" . | nindent 6 }}
      restartPolicy: Never
      # These run one after another, from the last node down.
      initContainers:
        {{- range untilStep (int .Values.replicas) $running 1 | reverse }}
        - name: remove-{{ . }}
          {{- include "ruche.operatorContainer" $ | nindent 10 }}
          args: [admin, remove, {{ $name }}-{{ . }}, {{ $endpoints }}]
          volumeMounts: [{name: secrets, mountPath: /etc/ruche, readOnly: true}]
        {{- end }}
      containers:
        - name: status
          {{- include "ruche.operatorContainer" . | nindent 10 }}
          args: [admin, status, {{ $endpoints }}]
          volumeMounts: [{name: secrets, mountPath: /etc/ruche, readOnly: true}]
      volumes: {{- include "ruche.operatorVolume" . | nindent 8 }}
{{- end }}
