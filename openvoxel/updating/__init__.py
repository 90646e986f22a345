"""Later frames to a changed scene: what they newly show, which things moved or went, and under which ids."""
