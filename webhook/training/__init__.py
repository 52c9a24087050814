"""Pure decisions about a job's tasks and their TF_CONFIG."""
