"""Links between hosts, over ZeroMQ with CURVE."""
