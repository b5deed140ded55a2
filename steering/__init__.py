"""What an experiment is made of: models, token targets, concepts, vector methods, datasets and metrics."""
