"""Where activations come from, the cache that keeps them, and the workers that compute them."""
