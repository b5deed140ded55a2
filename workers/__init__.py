"""What runs on a device: the engines, and the worker that keeps one loaded."""
