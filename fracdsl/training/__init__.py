"""Networks, and how they are trained. They know the model through the generated module alone."""
