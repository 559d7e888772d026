groups:
  - name: polydra-devices
    rules:
      - alert: PolydraDeviceUnhealthy
        expr: min by (node, device, reason) (polydra_device_healthy) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.node }} is unhealthy: {{ $labels.reason }}."
      - alert: PolydraUncorrectedErrors
        expr: sum by (node, device) (increase(polydra_device_errors_total{kind="uncorrected"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.node }} has new uncorrected errors."
      - alert: PolydraDeviceHot
        expr: max by (node, device) (polydra_device_temperature_celsius) > 90
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.node }} is at {{ $value }} degrees Celsius."
      - alert: PolydraTelemetryHung
        expr: max by (node, device) (polydra_device_telemetry_hung) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.node }} does not answer; its kernel driver may be hung."
      - alert: PolydraDeviceHeldIdle
        expr: count by (namespace, pod) (polydra_device_useful{pod!=""} == 0)
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} holds devices that do no useful work: {{ $value }}."
  - name: polydra-driver
    rules:
      - alert: PolydraDown
        expr: max by (job, node) (up{job=~"polydra-(node|controller)"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} on {{ $labels.node }} cannot be scraped."
      - alert: PolydraAgentNotReady
        expr: min by (node, check) (polydra_node_check_passing) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The agent on {{ $labels.node }} fails its {{ $labels.check }} check; its /readyz has the cause."
      - alert: PolydraOperationsFailing
        expr: sum by (node, operation, reason) (rate(polydra_operation_failures_total{reason!="conflict"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.operation }} keeps failing on {{ $labels.node }}: {{ $labels.reason }}."
      - alert: PolydraNoControllerLeads
        expr: max(polydra_controller_leading) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No controller leads, so changes to AcceleratorClasses take no effect.
      - alert: PolydraClassNotReady
        expr: min by (class) (polydra_class_ready) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The DeviceClasses of {{ $labels.class }} are not up to date; its status has the cause."
      - alert: PolydraClaimsWaiting
        expr: max by (class) (polydra_claim_pending_longest_seconds) > 1800
        labels: {severity: info}
        annotations:
          summary: "A claim for {{ $labels.class }} has waited over 30 minutes; polydra explain says why."
