"""The fork engine: the cells of a sample share one unsteered trunk, and branch off it at their layers."""
