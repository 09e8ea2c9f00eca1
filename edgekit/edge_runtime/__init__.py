"""Run bundles. Nothing here needs a training framework or a compiler."""
