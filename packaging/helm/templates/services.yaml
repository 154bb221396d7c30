apiVersion: v1
kind: Service
metadata:
  name: {{ include "ruche.name" . }}
  labels: {{- include "ruche.labels" (list . "client") | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "ruche.labels" (list . "node") | nindent 4 }}
  ports:
    - {name: client, port: 7420, targetPort: client, appProtocol: https}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "ruche.name" . }}-nodes
  labels: {{- include "ruche.labels" (list . "node") | nindent 4 }}
spec:
  clusterIP: None
  # No node is ready until a quorum has found each other by these names.
  publishNotReadyAddresses: true
  selector: {{- include "ruche.labels" (list . "node") | nindent 4 }}
  ports:
    - {name: client, port: 7420, targetPort: client, appProtocol: https}
    - {name: peer, port: 7421, targetPort: peer}
