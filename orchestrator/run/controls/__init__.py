"""Get what the controls beside each result need. The views then turn that into verdicts."""
