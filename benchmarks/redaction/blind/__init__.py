"""Templates and generators of the corpus written without sight of the rules."""
