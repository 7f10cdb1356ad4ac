"""Reading, writing and synthesising grey video."""

from lqar.video.figure import ACTIONS
from lqar.video.read import read_chunks, read_video
from lqar.video.synthesise import Rendered, render_action
from lqar.video.write import write_video

__all__ = ["ACTIONS", "Rendered", "read_chunks", "read_video", "render_action", "write_video"]
