# Prometheus alert rules for mongoroute. They assume a scrape job named mongoroute.
groups:
  - name: mongoroute
    rules:
      - alert: MongorouteDown
        expr: up{job="mongoroute"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"
          description: The proxy or one of its event loops has stopped, or its admin port refuses the scraper's token.

      - alert: MongorouteClusterNotWritable
        expr: mongoroute_cluster_writable == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} knows no member of {{ $labels.cluster }} that takes writes"
          description: This has outlasted an election. `mongoroute status` gives each member's error.

      - alert: MongorouteRequestsFailing
        expr: |
          sum without (reason) (rate(mongoroute_requests_refused_total{reason!~"invalid|login|read_only|denied|rule_limit|cancelled|transaction_aborted"}[5m]))
            / sum without (member, command, outcome) (rate(mongoroute_requests_total[5m])) > 0.01
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.cluster }} fail for want of a server"
          description: The dashboard's panel of refused requests gives the reasons.

      # These two judge reads and writes as the status page does.
      - alert: MongorouteMostOperationsFailing
        expr: |
          sum without (outcome) (rate(mongoroute_operations_total{outcome!="ok"}[2m]))
            / sum without (outcome) (rate(mongoroute_operations_total[2m])) >= 0.5
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the {{ $labels.kind }}s to {{ $labels.cluster }} get an error or are given up by their clients"
          description: "`mongoroute requests` shows what hangs, and `mongoroute top --by shape` what fails."

      - alert: MongorouteSomeOperationsFailing
        expr: |
          sum without (outcome) (rate(mongoroute_operations_total{outcome!="ok"}[5m]))
            / sum without (outcome) (rate(mongoroute_operations_total[5m])) >= 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the {{ $labels.kind }}s to {{ $labels.cluster }} get an error or are given up by their clients"
          description: "`mongoroute requests` shows what hangs, and `mongoroute top --by shape` what fails."

      - alert: MongorouteClusterPaused
        expr: mongoroute_cluster_paused == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.cluster }} is still paused on {{ $labels.instance }}"
          description: Requests fail once they have been held for hold.maxTime. Run `mongoroute resume`.

      - alert: MongorouteMemberDown
        expr: mongoroute_member_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach {{ $labels.member }}"
          description: "`mongoroute status` gives the error."

      - alert: MongoroutePeerDown
        expr: mongoroute_peer_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach its peer {{ $labels.peer }}"
          description: "`mongoroute status` gives the error. If that instance is running, work that passes between the two fails."

      - alert: MongoroutePeersDiffer
        expr: mongoroute_peer_differs == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} and {{ $labels.peer }} do not have the same settings"
          description: "`mongoroute status` says what differs."

      - alert: MongorouteSecondaryLagging
        expr: mongoroute_member_lag_seconds > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.member }} is {{ $value | humanizeDuration }} behind"
          description: It serves old data to reads that set no maxStalenessSeconds.

      - alert: MongorouteFrequentFailovers
        expr: changes(mongoroute_unplanned_failovers_total[30m]) - resets(mongoroute_unplanned_failovers_total[30m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "The primary of {{ $labels.cluster }} keeps changing"
          description: The status page lists the failovers.

      - alert: MongoroutePoolSaturated
        expr: rate(mongoroute_pool_wait_seconds_total[5m]) / rate(mongoroute_pool_waits_total[5m]) > 0.1 and rate(mongoroute_pool_waits_total[5m]) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Requests to {{ $labels.cluster }} queue {{ $value | humanizeDuration }} for a connection"
          description: Look for slow requests, or raise maxPoolSize if the servers have room.

      - alert: MongorouteClientsRefused
        expr: rate(mongoroute_client_connections_refused_total[5m]) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} turns clients of {{ $labels.cluster }} away"
          description: Its log names the limit that they reach.

      - alert: MongorouteNearFileLimit
        expr: process_open_fds{job="mongoroute"} / process_max_fds > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its open-file limit"
          description: Each connection takes one. Raise the limit with LimitNOFILE or ulimit -n.

      - alert: MongorouteApplicationErrors
        expr: |
          rate(mongoroute_application_errors_total[5m]) / rate(mongoroute_application_requests_total[5m]) > 0.25
            and rate(mongoroute_application_errors_total[5m]) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests of {{ $labels.application }} get an error"
          description: "`mongoroute top --by shape` shows which queries."

      - alert: MongorouteRuleRefusing
        expr: rate(mongoroute_requests_refused_total{reason="rule_limit"}[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Requests to {{ $labels.cluster }} fail because a rule gives them no turn"
          description: "`mongoroute status` lists the rules."

      - alert: MongorouteCertificateExpiring
        expr: mongoroute_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate for {{ $labels.listener }} on {{ $labels.instance }} expires in {{ $value | humanizeDuration }}"
          description: Replace its file. The proxy needs no restart.

      - alert: MongorouteReloadFailed
        expr: mongoroute_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not apply its config file"
          description: It runs with the config that it had, and may fail to restart. `mongoroute reload` says why.
