"""`mgx-bisect replay`, `compare`, `build` and `shell`, which search nothing.

The package's name is plural because `mgx_bisect.replay` is a public function.
"""
