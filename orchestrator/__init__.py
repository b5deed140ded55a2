"""From a job file to stored answers: the plan, the coordinator and the command line."""
