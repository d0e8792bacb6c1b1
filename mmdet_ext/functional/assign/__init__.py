"""ATSS without the priors x boxes matrix: the nearest priors, and the rule on them."""
