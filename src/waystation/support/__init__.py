"""The archive of `waystation support-bundle`, which is built from allow-lists."""
