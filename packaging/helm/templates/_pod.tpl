{{/* What every pod has. With ruche.containerSecurity, it meets the restricted Pod Security Standard. */}}
{{- define "ruche.pod" -}}
automountServiceAccountToken: false
# Kubernetes would add variables that begin with RUCHE_, which are settings.
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  # Otherwise each start would open the node's private files to the group.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "ruche.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* The start of a container that runs Ruche's own image. */}}
{{- define "ruche.container" -}}
image: {{ required "set image to where you pushed Ruche's image, such as registry.example.com/ruche:1.2.3" .Values.image | quote }}
{{ include "ruche.containerSecurity" . }}
{{- end }}

{{/* Where the nodes, and the jobs that handle their data, may run. */}}
{{- define "ruche.placement" -}}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
{{- end }}

{{/* A container that runs one command as the operator. Its pod needs ruche.operatorVolume. */}}
{{- define "ruche.operatorContainer" -}}
{{ include "ruche.container" . }}
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 512Mi}
env:
  - {name: RUCHE_ENDPOINTS, value: "https://{{ include "ruche.clientHost" . }}:7420"}
  - {name: RUCHE_CA, value: /etc/ruche/ca.crt}
  - {name: RUCHE_TOKEN_FILE, value: /etc/ruche/operator-token}
  - {name: RUCHE_TIMEOUT, value: 2m}
{{- end }}

{{- define "ruche.operatorVolume" -}}
- name: secrets
  projected:
    defaultMode: 0440
    sources:
      - secret: {name: {{ include "ruche.operatorSecret" . | quote }}, items: [{key: token, path: operator-token}]}
      - secret: {name: {{ include "ruche.tlsSecret" . | quote }}, items: [{key: ca.crt, path: ca.crt}]}
{{- end }}

{{/* Takes a map with size and className. */}}
{{- define "ruche.claimSpec" -}}
accessModes: [ReadWriteOnce]
resources:
  requests: {storage: {{ .size | quote }}}
{{- with .className }}
storageClassName: {{ quote . }}
{{- end }}
{{- end }}
