{{- /*
The client port's certificate. The cluster's own CA exists only once the cluster has formed, so no pod could mount it.
This CA is made once. The certificate is issued again when its names change, or when its Secret has been deleted.
*/}}
{{- if and .Values.tls.secret .Values.tls.extraNames }}
{{- fail "tls.extraNames is for the chart's certificate; with tls.secret, put the names in your own" }}
{{- end }}
{{- if not .Values.tls.secret }}
{{- $name := include "ruche.name" . }}
{{- $namespace := .Release.Namespace }}

{{- $ca := "" }}
{{- with (lookup "v1" "Secret" $namespace (print $name "-ca")).data }}
{{- $ca = buildCustomCert (get . "tls.crt") (get . "tls.key") }}
{{- else }}
{{- $ca = genCA (print $name " CA") 36500 }}
{{- end }}

{{- $names := list (include "ruche.clientHost" .) (print "*." (include "ruche.nodeDomain" .)) }}
{{- $names = concat $names (list $name (print $name "." $namespace) (print $name "." $namespace ".svc") "localhost" "127.0.0.1") .Values.tls.extraNames }}
{{- $hosts := list }}
{{- $addresses := list }}
{{- range $names }}
{{- if regexMatch "^[0-9.]+$|:" . }}
{{- $addresses = append $addresses . }}
{{- else }}
{{- $hosts = append $hosts . }}
{{- end }}
{{- end }}

{{- $issuedFor := print $ca.Cert $names | sha256sum }}
{{- $existing := lookup "v1" "Secret" $namespace (include "ruche.tlsSecret" .) }}
{{- $certificate := "" }}
{{- if eq $issuedFor (dig "metadata" "annotations" "checksum/issued-for" "" $existing) }}
{{- $certificate = buildCustomCert (get $existing.data "tls.crt") (get $existing.data "tls.key") }}
{{- else }}
{{- $certificate = genSignedCert $name $addresses $hosts 3650 $ca }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-ca
  labels: {{- include "ruche.labels" (list . "node") | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
type: kubernetes.io/tls
immutable: true
data:
  tls.crt: {{ b64enc $ca.Cert }}
  tls.key: {{ b64enc $ca.Key }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "ruche.tlsSecret" . }}
  labels: {{- include "ruche.labels" (list . "node") | nindent 4 }}
  annotations: {checksum/issued-for: {{ quote $issuedFor }}}
type: kubernetes.io/tls
data:
  ca.crt: {{ b64enc $ca.Cert }}
  tls.crt: {{ b64enc $certificate.Cert }}
  tls.key: {{ b64enc $certificate.Key }}
{{- end }}
