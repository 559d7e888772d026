# For `promtool test rules`. Each alert fires for the series that it should, and for no other.
rule_files: [../../chart/monitoring/rules.yaml]
tests:
  - name: devices
    interval: 1m
    input_series:
      - {series: 'polydra_device_healthy{node="n", device="sound"}', values: 1x70}
      - {series: 'polydra_device_healthy{node="n", device="reset", reason="lost"}', values: 0x2 stale}
      # The end of its pod does not start the wait again.
      - {series: 'polydra_device_healthy{node="n", device="a", reason="memory", pod="p"}', values: 0x2 stale}
      - {series: 'polydra_device_healthy{node="n", device="a", reason="memory"}', values: _x3 0x10}
      - {series: 'polydra_device_errors_total{node="n", device="a", kind="uncorrected"}', values: 0x4 1x60}
      - {series: 'polydra_device_errors_total{node="n", device="old", kind="uncorrected"}', values: 7x70}
      - {series: 'polydra_device_errors_total{node="n", device="b", kind="corrected"}', values: 0+1x70}
      - {series: 'polydra_device_temperature_celsius{node="n", device="a"}', values: 95x70}
      - {series: 'polydra_device_temperature_celsius{node="n", device="b"}', values: 95x5 80x60}
      - {series: 'polydra_device_telemetry_hung{node="n", device="a"}', values: 1x70}
      - {series: 'polydra_device_telemetry_hung{node="n", device="b"}', values: 0x70}
      - {series: 'polydra_device_useful{device="a", namespace="t", pod="idle"}', values: 0x70}
      - {series: 'polydra_device_useful{device="b", namespace="t", pod="idle"}', values: 0x70}
      - {series: 'polydra_device_useful{device="c", namespace="t", pod="busy"}', values: 0x30 1x40}
      - {series: 'polydra_device_useful{device="free"}', values: 0x70}
    alert_rule_test:
      - {alertname: PolydraDeviceUnhealthy, eval_time: 2m}
      - alertname: PolydraDeviceUnhealthy
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: "n", device: a, reason: memory}
            exp_annotations: {summary: "a on n is unhealthy: memory."}
      - alertname: PolydraUncorrectedErrors
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: "n", device: a}
            exp_annotations: {summary: a on n has new uncorrected errors.}
      - {alertname: PolydraUncorrectedErrors, eval_time: 30m}
      - alertname: PolydraDeviceHot
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, node: "n", device: a}
            exp_annotations: {summary: a on n is at 95 degrees Celsius.}
      - alertname: PolydraTelemetryHung
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: "n", device: a}
            exp_annotations: {summary: a on n does not answer; its kernel driver may be hung.}
      - {alertname: PolydraDeviceHeldIdle, eval_time: 59m}
      - alertname: PolydraDeviceHeldIdle
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: info, namespace: t, pod: idle}
            exp_annotations: {summary: "t/idle holds devices that do no useful work: 2."}
  - name: driver
    interval: 1m
    input_series:
      - {series: 'up{job="polydra-node", node="down"}', values: 0x40}
      - {series: 'up{job="polydra-node", node="updating", instance="old"}', values: 1x40}
      - {series: 'up{job="polydra-node", node="updating", instance="new"}', values: 0x40}
      - {series: 'up{job="other", node="n"}', values: 0x40}
      - {series: 'polydra_node_check_passing{node="n", check="slices"}', values: 0x40}
      - {series: 'polydra_node_check_passing{node="n", check="ledger"}', values: 0x3 1x40}
      - {series: 'polydra_operation_failures_total{node="n", operation="prepare", reason="held"}', values: 0+1x40}
      - {series: 'polydra_operation_failures_total{node="n", operation="prepare", reason="api"}', values: 0x10 1x30}
      - {series: 'polydra_operation_failures_total{node="n", operation="write_slice", reason="conflict"}', values: 0+1x40}
      - {series: 'polydra_controller_leading{instance="a"}', values: 1x20 0x20}
      - {series: 'polydra_controller_leading{instance="b"}', values: 0x40}
      - {series: 'polydra_class_ready{class="a"}', values: 0x40}
      - {series: 'polydra_class_ready{class="b"}', values: 1x40}
      - {series: 'polydra_claim_pending_longest_seconds{class="a"}', values: 0+60x40}
    alert_rule_test:
      - alertname: PolydraDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: polydra-node, node: down}
            exp_annotations: {summary: polydra-node on down cannot be scraped.}
      - alertname: PolydraAgentNotReady
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, node: "n", check: slices}
            exp_annotations: {summary: The agent on n fails its slices check; its /readyz has the cause.}
      - alertname: PolydraOperationsFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, node: "n", operation: prepare, reason: held}
            exp_annotations: {summary: "prepare keeps failing on n: held."}
      - {alertname: PolydraNoControllerLeads, eval_time: 20m}
      - alertname: PolydraNoControllerLeads
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "No controller leads, so changes to AcceleratorClasses take no effect."}
      - alertname: PolydraClassNotReady
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, class: a}
            exp_annotations: {summary: The DeviceClasses of a are not up to date; its status has the cause.}
      - {alertname: PolydraClaimsWaiting, eval_time: 29m}
      - alertname: PolydraClaimsWaiting
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: info, class: a}
            exp_annotations: {summary: A claim for a has waited over 30 minutes; polydra explain says why.}
