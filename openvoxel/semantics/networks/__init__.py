"""OpenScene and Mosaic3D on one sparse convolution in plain torch."""
