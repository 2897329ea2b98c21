"""The rule catalogue: one module for each area and side. `catalogue` collects them."""
