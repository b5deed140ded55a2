"""Everything that touches Ray: reach it, find its devices, and keep a pool of workers."""
