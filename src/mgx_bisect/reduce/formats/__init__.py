"""A model as a graph that can be cut, and the formats that it is read from and written to."""
