"""One bisection, carried out and written down as a result."""
