"""The GPT on an OpenCL device. Nothing here knows of markets."""
