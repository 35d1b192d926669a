"""What joins the processes of one machine: ZeroMQ sockets, shared memory, and the control channel."""
