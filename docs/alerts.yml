# Example Prometheus alerts for one cluster. Fit the thresholds to your work.
groups:
  - name: ruche
    rules:
      - alert: RucheNoCoordinator
        expr: absent(ruche_coordinator == 1)
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "No node coordinates, so the cluster takes no calls."}
      - alert: RucheStatesDiffer
        expr: ruche_differing_replicas > 0
        labels: {severity: critical}
        annotations: {summary: "The nodes' states differ. Run ruche admin verify."}
      - alert: RucheMemberUnhealthy
        expr: max by (member) (1 - ruche_member_healthy) == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.member }} is down or behind."}
      - alert: RucheMemberTooSlow
        expr: max by (member) (ruche_member_too_slow) == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.member }} cannot catch up with the writes. Check its disk and network."}
      - alert: RucheNodeHeldBack
        expr: ruche_held_back == 1
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has lost data, and does not vote until it has caught up."}
      - alert: RucheNoFailureTolerance
        expr: max(ruche_failure_tolerance) == 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "One more failure would stop the cluster."}
      - alert: RucheFrequentElections
        expr: increase(ruche_elections_total[15m]) > 8
        labels: {severity: warning}
        annotations: {summary: "The lead keeps changing. Check the network, the disks and the load."}
      - alert: RucheSlowDisk
        expr: histogram_quantile(0.99, rate(ruche_fsync_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} syncs its log slowly."}
      - alert: RucheSlowCommits
        expr: histogram_quantile(0.99, rate(ruche_commit_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Commits are slow."}
      - alert: RucheDiskLow
        expr: ruche_disk_low == 1 or predict_linear(ruche_disk_free_bytes[1h], 4 * 3600) < 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The disk of {{ $labels.instance }} is nearly full, or will be in four hours."}
      - alert: RucheNoRoomForAnArchive
        expr: ruche_disk_free_bytes < ruche_archive_bytes
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "If {{ $labels.instance }} fell far behind, its disk could not take a new archive. Enlarge it."}
      - alert: RucheMemoryLow
        expr: ruche_memory_used_bytes / (ruche_memory_limit_bytes > 0) > 0.6
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The memory of {{ $labels.instance }} is filling. At 70% the cluster takes no new data."}
      - alert: RucheCertificateExpiring
        expr: ruche_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        labels: {severity: warning}
        annotations: {summary: "The certificate of {{ $labels.instance }} runs out within a week."}
      - alert: RucheQuotaNearlyUsed
        expr: max by (swarm, quota) (ruche_quota_used_bytes / ruche_quota_limit_bytes) > 0.8
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Swarm {{ $labels.swarm }} has used most of its {{ $labels.quota }} quota."}
      - alert: RucheHistoryFilling
        expr: max by (swarm) (predict_linear(ruche_quota_used_bytes{quota="history"}[6h], 3 * 86400) / ruche_quota_limit_bytes) > 1
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "Swarm {{ $labels.swarm }} will fill its history in three days. Purge, shorten retention or raise history-bytes."}
      - alert: RucheQuotaFull
        expr: max by (swarm, quota) (ruche_quota_used_bytes / ruche_quota_limit_bytes) > 0.99
        labels: {severity: critical}
        annotations: {summary: "Swarm {{ $labels.swarm }} is at its {{ $labels.quota }} quota, where new data is refused. Run ruche admin status."}
      - alert: RucheOldDelivery
        expr: max by (swarm) (ruche_oldest_unfinished_delivery_seconds) > 6 * 3600
        labels: {severity: info}
        annotations: {summary: "A delivery in swarm {{ $labels.swarm }} is six hours old. Run ruche status."}
      - alert: RucheDeadWork
        expr: max by (swarm) (ruche_dead_deliveries) > 0
        for: 15m
        labels: {severity: info}
        annotations: {summary: "Work in swarm {{ $labels.swarm }} has used up its attempts. Requeue or cancel it."}
      - alert: RucheJobPaused
        expr: max by (swarm) (ruche_paused_jobs) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "A job in swarm {{ $labels.swarm }} is paused. Raise its budget, resume it or cancel it."}
      - alert: RucheScheduleFailing
        expr: max by (swarm) (ruche_failing_schedules) > 0
        labels: {severity: warning}
        annotations: {summary: "A schedule in swarm {{ $labels.swarm }} could not send. Run ruche schedule list."}
      - alert: RucheMetricsTokenRefused
        expr: ruche_metrics_token_accepted == 0
        for: 15m
        labels: {severity: info}
        annotations: {summary: "{{ $labels.instance }} does not accept the scrape's token, so its queues have no series."}
      - alert: RucheOpenConflicts
        expr: max by (swarm) (ruche_open_conflicts) > 0
        for: 1h
        labels: {severity: info}
        annotations: {summary: "Losing writes in swarm {{ $labels.swarm }} wait for review."}
      - alert: RucheLeasesExpiring
        expr: max(increase(ruche_expiries_total{kind="lease"}[15m])) > 10
        labels: {severity: info}
        annotations: {summary: "Agents are dying, or cannot reach the cluster."}
