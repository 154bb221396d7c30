{{- if and .Values.backup.enabled (not .Values.restore) }}
{{- if not .Values.backup.claim }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "ruche.backupClaim" . }}
  labels: {{- include "ruche.labels" (list . "backup") | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
spec: {{- include "ruche.claimSpec" .Values.backup | nindent 2 }}
{{- end }}
{{- range $backup, $schedule := .Values.backup.schedules }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ include "ruche.name" $ }}-backup-{{ $backup }}
  labels: {{- include "ruche.labels" (list $ "backup") | nindent 4 }}
spec:
  schedule: {{ quote $schedule }}
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 3
      template:
        metadata:
          labels: {{- include "ruche.labels" (list $ "backup") | nindent 12 }}
        spec:
          {{- include "ruche.pod" $ | nindent 10 }}
          {{- include "ruche.placement" $ | nindent 10 }}
          restartPolicy: Never
          containers:
            - name: backup
              {{- include "ruche.operatorContainer" $ | nindent 14 }}
              args: [admin, backup, /backups/{{ $backup }}.backup]
              volumeMounts:
                - {name: secrets, mountPath: /etc/ruche, readOnly: true}
                - {name: backups, mountPath: /backups}
          volumes:
            {{- include "ruche.operatorVolume" $ | nindent 12 }}
            - name: backups
              persistentVolumeClaim: {claimName: {{ include "ruche.backupClaim" $ | quote }}}
{{- end }}
{{- end }}
