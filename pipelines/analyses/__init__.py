"""What a run computes. No analysis knows another."""
