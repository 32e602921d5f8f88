"""Whether each chain forwards: `sensors` gather the evidence, and `verdict` judges it."""
