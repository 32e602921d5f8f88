"""Whether each chain forwards: `sensors` gathers the evidence, and `verdict` judges it."""
