"""Tasks for a model: their runner, the service at `/ws`, and its terminal client."""
