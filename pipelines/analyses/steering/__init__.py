"""Moving activations along a direction, and measuring what the model then predicts."""
