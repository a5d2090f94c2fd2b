"""Post-training quantization, as Quantize and Dequantize nodes that the target then fuses."""
