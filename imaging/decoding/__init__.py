"""The one way from a stream of measurements to subframes and their sidecar notes."""
