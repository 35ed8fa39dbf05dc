"""The functions in the `--functions` folder. They serve every owner, and are never evicted."""
