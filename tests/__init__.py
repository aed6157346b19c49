import perfkit  # noqa: F401 - turns telemetry off before any test imports OpenVINO
