"""A trained `Model`: its predictions, its explanations and its file."""
