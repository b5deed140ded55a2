"""Ask an LLM to judge SAE features or to write instructions."""
