# Alerting rules for the metrics that `odavg ... --metrics-port` serves.
groups:
  - name: odavg
    rules:
      # No `for`: an incident is already debounced. The last value is held for ten minutes, so a
      # restart of odavg neither resolves an alert nor fires it again.
      # Without honor_labels, a scrape renames the source's instance and job to exported_*.
      # The two label_replace calls undo that, so that silences and routes match either way.
      - alert: OdavgIncident
        expr: |
          max without (exported_instance, exported_job) (label_replace(label_replace(
            last_over_time(odavg_incident_open[10m]) == 1 unless (
              last_over_time(odavg_silent[10m]) == 1
              unless last_over_time(odavg_deviating[10m]) == 1
            ),
            "instance", "$1", "exported_instance", "(.+)"), "job", "$1", "exported_job", "(.+)"
          ))
        labels:
          severity: critical
        annotations:
          summary: |-
            {{ or $labels.key "The stream" }} is not as expected
            {{- $own := printf "{key=%q,instance=%q}" $labels.key $labels.instance }}
            {{- $renamed := printf "{key=%q,exported_instance=%q}" $labels.key $labels.instance }}
            {{- $values := printf "odavg_incident_value%s or odavg_incident_value%s" $own $renamed }}
            {{- range $index, $sample := query $values | sortByLabel "feature" }}
              {{- if $index }};{{ else }}:{{ end }} {{ .Labels.feature }}={{ printf "%.6g" .Value }}
              {{- $selector := printf "{key=%q,instance=%q,feature=%q}" .Labels.key .Labels.instance .Labels.feature }}
              {{- with query (print "odavg_incident_expected" $selector) }} (expected {{ first . | value | printf "%.6g" }}){{ end }}
            {{- end }}

      # The empty key stands both for an input without keys and for the silence of all keys.
      - alert: OdavgSilence
        expr: |
          max without (exported_instance, exported_job) (label_replace(label_replace(
            last_over_time(odavg_silent{key!=""}[10m]) == 1 or (
              last_over_time(odavg_silent{key=""}[10m]) == 1
              and last_over_time(odavg_input_silent[10m]) == 0
            ),
            "instance", "$1", "exported_instance", "(.+)"), "job", "$1", "exported_job", "(.+)"
          ))
        labels:
          severity: warning
        annotations:
          summary: '{{ or $labels.key "The stream" }}, or a field of it, has no data'

      - alert: OdavgNoInput
        expr: |
          last_over_time(odavg_silent{key=""}[10m]) == 1
          unless last_over_time(odavg_input_silent[10m]) == 0
        labels:
          severity: critical
        annotations:
          summary: "The input of {{ $labels.instance }} has stopped"

      - alert: OdavgIncidentsNotShown
        expr: odavg_hidden_incident_keys > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} more keys have an incident than --metrics-keys shows"

      - alert: OdavgNotificationFailed
        expr: increase(odavg_notifications_total{result="failed"}[1h]) > 0
        labels:
          severity: warning
        annotations:
          summary: "odavg at {{ $labels.instance }} gave up on a message for URL {{ $labels.url }}"

      - alert: OdavgNotificationsDelayed
        expr: odavg_notifications_retrying > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "odavg at {{ $labels.instance }} cannot deliver to URL {{ $labels.url }}"

      # 1 for every instance that has ever been scraped. The rule reads its own last value, so it
      # outlives the instance's series. An instance is retired, with a 0, once service discovery
      # has removed it and its job has as many instances as 15 minutes earlier, as in a rollout.
      - record: odavg:instance_expected
        expr: |
          0 * odavg_live_keys + 1
          or on (job, instance) 0 * (
            (last_over_time(odavg:instance_expected[1d]) == 1 unless on (job, instance) up)
            and on (job)
            count by (job) (odavg_live_keys) >= sum by (job) (odavg:instance_expected offset 15m)
          )
          or on (job, instance) last_over_time(odavg:instance_expected[1d]) == 1

      - alert: OdavgDown
        expr: odavg:instance_expected == 1 unless on (job, instance) up == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "odavg at {{ $labels.instance }} cannot be scraped, so nothing is monitored"
