{{/* The name of the StatefulSet and the client Service. All other names begin with it. */}}
{{- define "ruche.name" -}}
{{- $name := ternary .Release.Name (print .Release.Name "-ruche") (contains "ruche" .Release.Name) -}}
{{- if not (regexMatch "^[a-z][a-z0-9-]{0,31}$" $name) -}}
{{- fail (printf "the release's name gives %q, which must start with a letter, have no dots, and be at most 32 characters long" $name) -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{- define "ruche.clientHost" -}}
{{ include "ruche.name" . }}.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{/* A node's host name is its pod's name, a dot, and this. */}}
{{- define "ruche.nodeDomain" -}}
{{ include "ruche.name" . }}-nodes.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{- define "ruche.clusterSecret" -}}
{{ .Values.clusterSecret | default (print (include "ruche.name" .) "-cluster") }}
{{- end }}

{{- define "ruche.operatorSecret" -}}
{{ .Values.operatorTokenSecret | default (print (include "ruche.name" .) "-operator") }}
{{- end }}

{{- define "ruche.tlsSecret" -}}
{{ .Values.tls.secret | default (print (include "ruche.name" .) "-tls") }}
{{- end }}

{{- define "ruche.backupClaim" -}}
{{ .Values.backup.claim | default (print (include "ruche.name" .) "-backups") }}
{{- end }}

{{/* Takes a list of the root context and a component. Selectors use these, so they must never change. */}}
{{- define "ruche.labels" -}}
app.kubernetes.io/name: ruche
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}
