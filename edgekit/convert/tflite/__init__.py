"""Everything that TensorFlow does for a conversion: tracing, fine-tuning, and its converter in a child process."""
