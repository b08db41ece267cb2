"""The C observers, which see what any library makes. They exist in the compiled build only."""
