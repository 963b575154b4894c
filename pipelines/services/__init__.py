"""What starts from a finished run, or from something that a user brings."""
