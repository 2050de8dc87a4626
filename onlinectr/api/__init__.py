"""The Python API. Its public names are attributes of `onlinectr` itself."""
