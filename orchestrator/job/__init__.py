"""Read a job file, check it, and resolve its names to models, datasets and concepts."""
