"""The book-keeping of queues, credits and drops. It does no I/O."""
