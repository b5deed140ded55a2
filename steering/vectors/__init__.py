"""Make steering vectors from a backbone, and read and write their files."""
