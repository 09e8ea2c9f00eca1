"""The two intrusion detectors, and the flow files that they learn from."""
