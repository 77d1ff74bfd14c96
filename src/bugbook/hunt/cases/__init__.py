"""What detectors are written with: a call, a case, and the ways in which a case can end."""

CPU, DRY = "cpu", "dry"  # the places where a case can run, beside a real GPU such as "cuda:0"
