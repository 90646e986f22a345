"""Videos are decoded as a player shows them."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from PIL import Image
from textured import Notes

from openvoxel.capture.sharpness import extract_sharp_frames
from openvoxel.capture.video import read_frames

GROUND = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 255, (64, 160, 3), np.uint8), (0, 0), 2)
PAN = [np.ascontiguousarray(GROUND[:, left : left + 96]) for left in range(60)]


def write_video(path, pictures, pixel_aspect=1, rotation=0):
    """H.264, with a keyframe every ten frames."""
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 30, {"g": "10", "bf": "0", "sc_threshold": "0", "crf": "10"})
        stream.codec_context.height, stream.codec_context.width = pictures[0].shape[:2]
        stream.codec_context.sample_aspect_ratio = Fraction(pixel_aspect)
        if rotation:
            stream.set_display_rotation(rotation)
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        container.mux(stream.encode())
    return path


def test_a_damaged_packet_costs_one_frame_and_those_that_lean_on_it_are_passed_over(tmp_path):
    video = write_video(tmp_path / "pan.mp4", PAN)
    with av.open(video) as container:
        packet = list(container.demux())[24]
    with video.open("r+b") as file:
        file.seek(packet.pos)
        file.write(b"\xff" * packet.size)
    frames = list(read_frames(video))
    assert [frame.number for frame in frames] == [*range(24), *range(25, 60)]
    assert [frame.number for frame in frames if frame.damaged] == [*range(25, 30)]

    photos = extract_sharp_frames(video, tmp_path / "frames", 10, notes := Notes())
    assert len(photos) == 10 and "1 frames are lost, and 5 may be flawed" in notes.heard[1]
    for path in photos:
        number = int(path.stem.removeprefix("frame_"))
        assert number not in range(24, 30)
        assert np.abs(np.asarray(Image.open(path), int) - PAN[number]).mean() < 4


def test_a_tag_that_is_not_utf_8_does_no_harm(tmp_path):
    video = write_video(tmp_path / "a.mp4", PAN[:2])
    content = video.read_bytes()
    assert b"VideoHandler" in content
    video.write_bytes(content.replace(b"VideoHandler", b"Vid\xe9oHandler"))
    assert len([*read_frames(video)]) == 2


@pytest.mark.parametrize(("pixel_aspect", "size"), [("4/3", (128, 64)), ("8/9", (96, 72))])
@pytest.mark.parametrize("rotation", [0, 90, -90, 180])
def test_a_frame_is_upright_and_has_square_pixels(tmp_path, pixel_aspect, size, rotation):
    pixels = next(read_frames(write_video(tmp_path / "a.mp4", PAN[:1], pixel_aspect, rotation))).pixels()
    shown = np.rot90(cv2.resize(PAN[0], size), rotation // 90)
    assert pixels.shape == shown.shape and np.abs(pixels - shown.astype(int)).mean() < 4
