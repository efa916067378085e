"""From a recipe's sources to labelled crops and photos."""
