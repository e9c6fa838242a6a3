"""From what the user asked for to a case, a toolchain and a range of commits."""
