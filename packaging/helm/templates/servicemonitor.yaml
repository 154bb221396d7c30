{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "ruche.name" . }}
  labels: {{ merge (include "ruche.labels" (list . "node") | fromYaml) .Values.serviceMonitor.labels | toJson }}
spec:
  selector:
    matchLabels: {{- include "ruche.labels" (list . "node") | nindent 6 }}
  endpoints:
    - port: client
      scheme: https
      path: /metrics
      interval: {{ quote .Values.serviceMonitor.interval }}
      tlsConfig:
        # Prometheus dials each pod by its address, which no certificate names.
        serverName: {{ include "ruche.clientHost" . }}
        ca:
          secret: {name: {{ include "ruche.tlsSecret" . | quote }}, key: ca.crt}
      {{- with .Values.serviceMonitor.tokenSecret }}
      authorization:
        credentials: {name: {{ quote . }}, key: token}
      {{- end }}
{{- end }}
