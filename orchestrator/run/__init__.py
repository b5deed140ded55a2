"""Run a plan: schedule its work, send that to the workers, and store what comes back."""
