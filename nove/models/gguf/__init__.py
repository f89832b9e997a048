"""Models in llama.cpp's GGUF files, which differ from the published ones. Internal."""
