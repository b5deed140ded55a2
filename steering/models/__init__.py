"""Pin a model to its weights, load it, and build the prompts that it reads."""
