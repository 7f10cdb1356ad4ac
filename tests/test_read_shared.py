"""Reading third-party files."""

import cv2
import numpy as np
import pytest

from lqar.data import load_clips
from lqar.video import read_chunks, read_video

FRAME_COUNTS = {
    "samples/hmdb51_Turnk_*": 83,
    "samples/RATRACE_*": 72,
    "samples/v_ApplyEyeMakeup_*": 164,
    "awkward/video_0.mov": 3,
    "awkward/video_90.mov": 3,
    "awkward/unordered.mov": 4,
    "awkward/av1_video.mkv": 125,
    "awkward/bt601_full_range.mp4": 60,
    "awkward/bt601_limited_range.mp4": 60,
    "awkward/h264_10bits.mp4": 30,
    "awkward/test_non_zero_start.mp4": 12,
    "awkward/testsrc2_mpeg4.mp4": 1,
    "awkward/testsrc2_odd_*": 10,
    "awkward/sample_android_slow_motion.mp4": 7,
}


@pytest.mark.parametrize(("pattern", "count"), FRAME_COUNTS.items())
def test_frame_counts_and_times(shared, pattern, count):
    (path,) = (shared / "data").glob(pattern)
    video = read_video(path, device="cpu")
    assert len(video.frames) == len(video.times_s) == count
    assert video.times_s[0] == 0
    assert (video.times_s.diff() > 0).all()


@pytest.mark.parametrize(
    "name",
    [
        "awkward/video_90.mov",
        "awkward/unordered.mov",
        "awkward/bt601_full_range.mp4",
        "awkward/bt601_limited_range.mp4",
        "awkward/h264_10bits.mp4",
        "samples/RATRACE_wave_f_nm_np1_fr_goo_37.avi",
    ],
)
def test_pixels_match_opencv(shared, name):
    path = shared / "data" / name
    capture = cv2.VideoCapture(str(path))
    for frame in read_video(path, device="cpu").frames.numpy():
        expected = cv2.cvtColor(capture.read()[1], cv2.COLOR_BGR2GRAY)
        # OpenCV goes through RGB, which rounds down and so is about one level darker.
        assert np.abs(frame.astype(int) - expected).mean() < 1.5


def test_every_file_decodes_without_a_warning(shared, caplog):
    clips = load_clips(shared / "data")
    assert len(clips) == 24 + 93 + 300 + 4 + 11
    for clip in clips:
        assert sum(len(chunk.frames) for chunk in read_chunks(clip.path))
    assert not caplog.messages
