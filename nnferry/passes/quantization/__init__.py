"""What happens to Quantize and Dequantize nodes once a target is chosen."""
