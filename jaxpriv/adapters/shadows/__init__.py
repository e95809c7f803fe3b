"""Shadow adapters: references that learnt the task as the target did, from other records."""
