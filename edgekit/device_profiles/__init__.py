"""One TOML file per device (`devices`), and the compiler targets that they name (`targets`)."""
