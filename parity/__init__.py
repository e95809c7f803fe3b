"""Live comparisons with transformers and PEFT, and the maker of the fixtures that stand in for them."""
