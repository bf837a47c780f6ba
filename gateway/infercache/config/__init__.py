"""Settings, and how they are read from flags, the environment and a file.

Public: `settings.Settings` and `errors.ConfigError`.
"""
