# Prometheus alert rules for `kcache metrics`. Each scrape job is judged as one fleet.
groups:
  - name: kcache
    rules:
      - record: job:kcache_hits:increase6h
        expr: sum by (job) (increase(kcache_hits_total[6h]))
      - record: job:kcache_lookups:increase6h
        expr: >-
          sum by (job) (
            label_replace(increase(kcache_hits_total[6h]), "outcome", "hit", "", "")
            or label_replace(increase(kcache_misses_total[6h]), "outcome", "miss", "", "")
            or label_replace(increase(kcache_bypasses_total[6h]), "outcome", "bypass", "", "")
          )

      - alert: KcacheHitRateLow
        expr: >-
          job:kcache_lookups:increase6h > 100
          unless job:kcache_hits:increase6h / job:kcache_lookups:increase6h >= 0.5
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Under half of the compile cache's lookups have hit for 6 hours
          description: Run `kcache stats --fleet` for the reasons, then `kcache explain` on a host that missed.

      # Hosts' own disks can keep the hit rate high while nothing is shared.
      - alert: KcacheNothingShared
        expr: >-
          sum by (job) (increase(kcache_misses_total[6h])) > 100
          unless sum by (job) (increase(kcache_hits_total{tier!~"compiler|local"}[6h])) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Hosts keep missing, and none has had a hit from the store for 6 hours
          description: Check that some host writes, with a key that the others trust. Run `kcache doctor` on one of each.

      - alert: KcacheErrors
        expr: sum by (job, tier, reason) (increase(kcache_errors_total[30m])) > 10
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The compile cache keeps failing ({{ $labels.tier }}: {{ $labels.reason }})"
          description: Programs go on, but compile for themselves. `kcache doctor` names the remedy.

      - alert: KcacheEntriesRefused
        expr: sum by (job, reason) (increase(kcache_refusals_total[1h])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Hosts refused entries of the compile cache ({{ $labels.reason }})"
          description: None was loaded. For unknown-signer check KCACHE_TRUSTED_KEYS; otherwise run `kcache verify`.

      - alert: KcacheStaleEntry
        expr: sum by (job) (increase(kcache_verifications_total{result="different"}[1h])) > 0
        labels: { severity: critical }
        annotations:
          summary: A cached graph differs from a fresh compile
          description: The host's warning names a diff. If the entry is stale, change KCACHE_EXTRA_KEY.

      - alert: KcacheUnused
        expr: sum by (job) (increase(kcache_runs_total[1d])) == 0
        for: 1d
        labels: { severity: info }
        annotations:
          summary: No program has reported to the compile cache for two days
          description: Check that KCACHE_URL still reaches the programs, and that they may write to kcache-report:*.

      - alert: KcacheCountsUnreadable
        expr: kcache_up == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "`kcache metrics` cannot read its counts"
          description: Its log names the cause. With --fleet, that is usually Redis.

      # `up` does not say which jobs are kcache's, so these are the ones that have had its metrics.
      - alert: KcacheExporterDown
        expr: count by (job) (last_over_time(kcache_up[7d])) unless count by (job) (kcache_up)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "`kcache metrics` has stopped answering"
          description: No other alert of the compile cache can fire meanwhile. Start it again.
