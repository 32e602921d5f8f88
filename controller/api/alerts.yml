# Prometheus alert rules for chainfold. docs/health.md says what to do about each.
# They expect one scrape job for each rack, with its controllers as the job's instances.
groups:
  - name: chainfold
    rules:
      - alert: ChainfoldRackDown
        expr: chainfold_healthy == 0
        for: 15s
        labels: {severity: critical}
        annotations:
          summary: "No chain of {{ $labels.job }} forwards. `chainfold status` says why."

      - alert: ChainfoldChainDown
        expr: chainfold_chain_healthy == 0 and on (job, instance) chainfold_healthy == 1
        for: 15s
        labels: {severity: critical}
        annotations:
          summary: "The chain {{ $labels.chain }} does not forward. `chainfold status` says why."

      - alert: ChainfoldSubscribersCutOff
        expr: >-
          chainfold_degraded{reason=~"shards_unserved|port_down|gateway_silent|worker_detached"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} may be losing a part of its traffic: {{ $labels.reason }}."

      - alert: ChainfoldNewFlowsRefused
        # The reason outlasts the last refusal by a minute, so a short burst does not fire this.
        expr: chainfold_degraded{reason=~"blocks_exhausted|ports_exhausted|table_full"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has no room for some new flows: {{ $labels.reason }}."

      - alert: ChainfoldRecordsAtRisk
        expr: chainfold_degraded{reason=~"log_failing|store_failing"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} cannot write to a disk or its store: {{ $labels.reason }}."

      - alert: ChainfoldSwitchUnsafe
        expr: chainfold_degraded{reason=~"switch_unsafe|revalidators_stuck"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The switch of {{ $labels.job }} may not follow its chains: {{ $labels.reason }}."

      - alert: ChainfoldControlLost
        expr: chainfold_degraded{reason=~"switch_unreachable|rewriter_unreachable"} > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} may be unable to fail over: {{ $labels.reason }}."

      - alert: ChainfoldRewriterOut
        expr: chainfold_degraded{reason=~"rewriter_down|rewriter_refuses"} > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} runs without one of its rewriters: {{ $labels.reason }}."

      - alert: ChainfoldNeedsAttention
        expr: >-
          chainfold_degraded{reason=~"stale_build|other_p4_program|repair_failing|controller_problem"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} forwards, but `chainfold status` has news: {{ $labels.reason }}."

      - alert: ChainfoldFeedFailing
        expr: chainfold_degraded{reason=~"route_feed|agent_silent"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} may not follow its network's changes: {{ $labels.reason }}."

      - alert: ChainfoldFiltersMissing
        expr: chainfold_degraded{reason="filters_missing"} > 0 or chainfold_flowspec_refused > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Some blocks or FlowSpec rules of {{ $labels.job }} drop nothing. See `chainfold blocks`."

      - alert: ChainfoldEditRefused
        expr: increase(chainfold_filter_refusals_total{kind!="flowspec"}[10m]) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.chain }} has refused a {{ $labels.kind }}. The controller's log says why."

      - alert: ChainfoldBundleMemberOut
        expr: chainfold_bundle_member_in_use == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Switch port {{ $labels.port }} carries nothing for the bundle {{ $labels.bundle }}."

      - alert: ChainfoldRewriterLinkDown
        expr: chainfold_device_link_up == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The NIC {{ $labels.device }} of {{ $labels.rewriter }} has no link."

      - alert: ChainfoldRewriterOverloaded
        expr: >-
          rate(chainfold_device_drops_total{reason=~"imissed|rx_nombuf"}[1m]) > 0
          or rate(chainfold_drops_total{reason=~"no_buffer|ring_full|tx_full"}[1m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.rewriter }} gets more frames than it can handle: {{ $labels.reason }}."

      - alert: ChainfoldLinkErrors
        expr: rate(chainfold_device_drops_total{reason=~"ierrors|oerrors"}[1m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The NIC {{ $labels.device }} of {{ $labels.rewriter }} counts {{ $labels.reason }}. Check its MTU and cable."

      - alert: ChainfoldLimitNearlyReached
        expr: >-
          chainfold_routes / chainfold_routes_limit > 0.9
          or chainfold_set_members / chainfold_set_limit > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.chain }}'s {{ $labels.router }}{{ $labels.set }} is at
            {{ $value | humanizePercentage }} of its limit.

      - alert: ChainfoldPoolNearlyFull
        expr: chainfold_pool_fullest_shard_ratio > 0.85
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            A shard of {{ $labels.chain }}'s {{ $labels.nat }} has taken
            {{ $value | humanizePercentage }} of its part of the pool.

      - alert: ChainfoldConnectionsNearlyFull
        expr: chainfold_connections_fullest_core_ratio > 0.85
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            On one core, {{ $labels.chain }}'s {{ $labels.firewall }} has used
            {{ $value | humanizePercentage }} of its room for connections.

      - alert: ChainfoldTableNearlyFull
        expr: max without (core) (chainfold_core_table_ratio) > 0.85
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A table on {{ $labels.rewriter }} is {{ $value | humanizePercentage }} full."

      - alert: ChainfoldNoController
        # A controller that is down has no series, so the jobs are those that have had one lately.
        expr: >-
          group by (job) (last_over_time(chainfold_leader[1d]))
          unless on (job) chainfold_leader == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "No controller is in charge of {{ $labels.job }}. It forwards, but nothing fails over."
