"""The plain values that stages share: groups, entries, captions, embeddings and the vocabulary."""
