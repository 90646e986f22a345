# Runs on a laptop CPU. The defaults of every setting are this profile's: `openvoxel settings` lists them.
models:
  segmenter: facebook/sam2.1-hiera-tiny
  describer: HuggingFaceTB/SmolVLM-500M-Instruct
  image_embedder: google/siglip2-base-patch16-224
  text_embedder: sentence-transformers/all-MiniLM-L6-v2
