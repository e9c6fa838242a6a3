"""Copy-on-write views of the user's files, in which their own commands run."""
