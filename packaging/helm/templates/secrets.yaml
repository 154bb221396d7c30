{{- /*
Each is made once, and read back at every upgrade. It outlives the release, as the volumes do.
A tool that cannot read it back, such as helm template, makes another; being immutable, the Secret refuses that.
*/}}
{{- $own := dict }}
{{- if not .Values.clusterSecret }}
{{- $_ := set $own "secret" (include "ruche.clusterSecret" .) }}
{{- end }}
{{- if not .Values.operatorTokenSecret }}
{{- $_ := set $own "token" (include "ruche.operatorSecret" .) }}
{{- end }}
{{- range $key, $name := $own }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "ruche.labels" (list $ "node") | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
immutable: true
data:
  {{ $key }}: {{ lookup "v1" "Secret" $.Release.Namespace $name | dig "data" $key (print "ruche_" (randAlphaNum 48) | b64enc) }}
{{- end }}
