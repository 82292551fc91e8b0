# For promtool. One instance has every fault; the other has only what a healthy one may have.
rule_files: [../../../../deploy/alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="mongoroute", instance="well"}', values: 1+0x30}
      - {series: 'up{job="mongoroute", instance="ill"}', values: 0+0x30}
      - {series: 'mongoroute_cluster_writable{instance="well"}', values: 1+0x18 0 1+0x10}
      - {series: 'mongoroute_cluster_writable{instance="ill"}', values: 0+0x30}
      - {series: 'mongoroute_cluster_paused{instance="well"}', values: 0+0x18 1 0+0x10}
      - {series: 'mongoroute_cluster_paused{instance="ill"}', values: 1+0x30}
      - {series: 'mongoroute_requests_total{instance="well", member="a:1", command="find", outcome="ok"}', values: 0+1000x30}
      - {series: 'mongoroute_requests_total{instance="ill", member="a:1", command="find", outcome="ok"}', values: 0+1000x30}
      - {series: 'mongoroute_requests_refused_total{instance="well", reason="read_only"}', values: 0+500x30}
      - {series: 'mongoroute_requests_refused_total{instance="ill", reason="read_only"}', values: 0+0x30}
      - {series: 'mongoroute_requests_refused_total{instance="well", reason="hold_timeout"}', values: 0+5x30}
      - {series: 'mongoroute_requests_refused_total{instance="ill", reason="hold_timeout"}', values: 0+20x30}
      - {series: 'mongoroute_member_up{instance="well"}', values: 1+0x30}
      - {series: 'mongoroute_member_up{instance="ill"}', values: 0+0x30}
      - {series: 'mongoroute_peer_up{instance="well"}', values: 1+0x18 0 1+0x10}
      - {series: 'mongoroute_peer_up{instance="ill"}', values: 0+0x30}
      - {series: 'mongoroute_peer_differs{instance="well"}', values: 0+0x18 1 1 0+0x9}
      - {series: 'mongoroute_peer_differs{instance="ill"}', values: 1+0x30}
      - {series: 'mongoroute_member_lag_seconds{instance="well"}', values: 10+0x30}
      - {series: 'mongoroute_member_lag_seconds{instance="ill"}', values: 90+0x30}
      # The well one has had three, which an extrapolation would make more, then a restart, and many planned ones.
      - {series: 'mongoroute_unplanned_failovers_total{instance="well"}', values: 0 1 2 3+0x10 0+0x16}
      - {series: 'mongoroute_failovers_total{instance="well"}', values: 0+1x30}
      - {series: 'mongoroute_unplanned_failovers_total{instance="ill"}', values: 0 1 2 3 4+0x26}
      # Every write of the ill one is given up, among thirty times as many reads.
      - {series: 'mongoroute_operations_total{instance="well", kind="write", outcome="ok"}', values: 0+100x30}
      - {series: 'mongoroute_operations_total{instance="well", kind="write", outcome="error"}', values: 0+2x30}
      - {series: 'mongoroute_operations_total{instance="ill", kind="read", outcome="ok"}', values: 0+3000x30}
      - {series: 'mongoroute_operations_total{instance="ill", kind="write", outcome="ok"}', values: 0+0x30}
      - {series: 'mongoroute_operations_total{instance="ill", kind="write", outcome="gave_up"}', values: 0+100x30}
      - {series: 'mongoroute_pool_waits_total{instance="well"}', values: 0+600x30}
      - {series: 'mongoroute_pool_waits_total{instance="ill"}', values: 0+600x30}
      - {series: 'mongoroute_pool_wait_seconds_total{instance="well"}', values: 0+6x30}
      - {series: 'mongoroute_pool_wait_seconds_total{instance="ill"}', values: 0+120x30}
      - {series: 'mongoroute_client_connections_refused_total{instance="well"}', values: 4+0x30}
      - {series: 'mongoroute_client_connections_refused_total{instance="ill"}', values: 0+1x30}
      - {series: 'process_open_fds{job="mongoroute", instance="well"}', values: 100+0x30}
      - {series: 'process_open_fds{job="mongoroute", instance="ill"}', values: 900+0x30}
      - {series: 'process_max_fds{job="mongoroute", instance="well"}', values: 1000+0x30}
      - {series: 'process_max_fds{job="mongoroute", instance="ill"}', values: 1000+0x30}
      - {series: 'mongoroute_application_requests_total{instance="well"}', values: 0+1000x30}
      - {series: 'mongoroute_application_requests_total{instance="ill"}', values: 0+1000x30}
      - {series: 'mongoroute_application_errors_total{instance="well"}', values: 0+100x30}
      - {series: 'mongoroute_application_errors_total{instance="ill"}', values: 0+500x30}
      - {series: 'mongoroute_requests_refused_total{instance="well", reason="rule_limit"}', values: 3+0x30}
      - {series: 'mongoroute_requests_refused_total{instance="ill", reason="rule_limit"}', values: 0+1x30}
      - {series: 'mongoroute_certificate_expiry_timestamp_seconds{instance="well"}', values: 9000000+0x30}
      - {series: 'mongoroute_certificate_expiry_timestamp_seconds{instance="ill"}', values: 90000+0x30}
      - {series: 'mongoroute_last_reload_successful{instance="well"}', values: 1+0x18 0 1+0x10}
      - {series: 'mongoroute_last_reload_successful{instance="ill"}', values: 0+0x30}
    promql_expr_test:
      - expr: count by (alertname, instance) (count_over_time(ALERTS{alertstate="firing"}[30m]))
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="MongorouteApplicationErrors", instance="ill"}', value: 1}
          - {labels: '{alertname="MongorouteRuleRefusing", instance="ill"}', value: 1}
          - {labels: '{alertname="MongorouteCertificateExpiring", instance="ill"}', value: 1}
          - {labels: '{alertname="MongorouteReloadFailed", instance="ill"}', value: 1}
          - {labels: '{alertname="MongorouteDown", instance="ill"}', value: 1}
          - {labels: '{alertname="MongorouteClusterNotWritable", instance="ill"}', value: 1}
          - {labels: '{alertname="MongorouteRequestsFailing", instance="ill"}', value: 1}
          - {labels: '{alertname="MongorouteClusterPaused", instance="ill"}', value: 1}
          - {labels: '{alertname="MongorouteMemberDown", instance="ill"}', value: 1}
          - {labels: '{alertname="MongorouteSecondaryLagging", instance="ill"}', value: 1}
          - {labels: '{alertname="MongorouteFrequentFailovers", instance="ill"}', value: 1}
          - {labels: '{alertname="MongoroutePoolSaturated", instance="ill"}', value: 1}
          - {labels: '{alertname="MongorouteClientsRefused", instance="ill"}', value: 1}
          - {labels: '{alertname="MongorouteNearFileLimit", instance="ill"}', value: 1}
          - {labels: '{alertname="MongorouteMostOperationsFailing", instance="ill"}', value: 1}
          - {labels: '{alertname="MongorouteSomeOperationsFailing", instance="ill"}', value: 1}
          - {labels: '{alertname="MongoroutePeerDown", instance="ill"}', value: 1}
          - {labels: '{alertname="MongoroutePeersDiffer", instance="ill"}', value: 1}
