"""What the front end knows while a function runs: what it wrote, what it read, what is new."""
