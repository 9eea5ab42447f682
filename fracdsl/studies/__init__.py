"""What runs the solver or the networks many times."""
