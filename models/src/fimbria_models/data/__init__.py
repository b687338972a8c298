"""What is trained on: slides and fields, as pixels and labels at the recipe's spacing."""
