"""State directories: a log of what was accepted, and snapshots of what was learnt from it."""
