"""From a commit to a build, in a container or on the host."""
