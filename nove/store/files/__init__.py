"""Reading and writing nove's safetensors files. Internal."""
