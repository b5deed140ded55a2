"""The vllm engine: every cell is a request of its own, steered inside vLLM's model runner."""
