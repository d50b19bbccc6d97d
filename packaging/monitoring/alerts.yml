# Prometheus's alerting rules for one Sluice cluster, whose daemons are scraped under the job name "sluice".
groups:
  - name: sluice
    rules:
      - alert: SluiceHasNoLeader
        expr: absent(sluice_leader == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No controller leads, so no job is accepted or started. Run `sluice status` on each controller.
      - alert: SluiceStateDiverged
        expr: sluice_state_diverged == 1
        labels: {severity: critical}
        annotations:
          summary: The state of {{ $labels.instance }} differs from the leader's. Replace that controller.
      - alert: SluiceDaemonIsUnhealthy
        expr: sluice_healthy == 0 or up{job="sluice"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer, or fails its health check. Run `sluice status` there."
      - alert: SluiceControllerLags
        expr: sluice_log_index < scalar(max(sluice_log_index offset 2m))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is over two minutes behind the log."
      - alert: SluiceCommitsAreSlow
        expr: histogram_quantile(0.9, rate(sluice_commit_seconds_bucket[10m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A tenth of commits take over 250 ms. Check the controllers' disks, and the network between them.
      - alert: SluiceNodeIsDown
        expr: sluice_node_state{state="down"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} is down. `sinfo -R` gives the reason."
      - alert: SluiceNodeIsDrained
        expr: sluice_node_state{state="drain"} == 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.node }} has taken no new job for an hour. `sinfo -R` gives the reason."
      - alert: SluiceManyNodesAreOut
        expr: sum(sluice_nodes{state=~"down|drain"}) / sum(sluice_nodes) > 0.25
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Over a quarter of the nodes are down or drained.
      - alert: SluiceGPUIsHeldIdle
        expr: sluice_gpu_held_idle_seconds > 3600
        labels: {severity: info}
        annotations:
          summary: A job has left GPU {{ $labels.gpu }} of {{ $labels.host }} idle for an hour.
      - alert: SluiceGPUIsUsedOutside
        expr: sluice_gpu_used_outside == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: GPU {{ $labels.gpu }} of {{ $labels.host }} is used from outside the queue.
